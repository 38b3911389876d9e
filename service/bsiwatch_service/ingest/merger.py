"""Merging two patients: the decision is atomic, and the data follows in steps that can resume."""

from collections.abc import Awaitable, Callable

from bsiwatch.clinical.events import Demographics, Merge
from bsiwatch.clinical.times import SECOND
from bsiwatch.clinical.wire import event_to_json
from bsiwatch_service.ingest.coalescer import Coalescer
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.repository import PatientEvents
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.codec import PatientEvent
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.store.store import Store

MoveAlerts = Callable[[PatientKeys, PatientKeys, int], Awaitable[None]]
_EVENT_BATCH_SIZE = 2000
_ABANDONED_AFTER = 5 * SECOND


class Merger:
    def __init__(
        self, store: Store, models: ModelService, coalescer: Coalescer, move_alerts: MoveAlerts
    ) -> None:
        self._store = store
        self._models = models
        self._coalescer = coalescer
        self._move_alerts = move_alerts

    async def merge(self, event: Merge, now: int) -> bool:
        """False if the two were one patient already."""
        patients = self._store.patients
        catalogue = self._models.champion().catalogue
        if patients.known_survivor(event.patient) == patients.known_survivor(event.into):
            return False
        as_json = event_to_json(event, catalogue)
        retired, kept = await self._store.merges.decide(event, as_json, now, wall_time())
        if retired is not None:
            await self._move(retired, kept, now)
        else:  # this may be the resend of one that stopped halfway
            await self.finish_abandoned(now, after=0)
        for each in {event.patient, event.into} - {kept.patient}:
            patients.redirect(each, kept.member)
        return retired is not None

    async def finish_abandoned(self, now: int, after: int = _ABANDONED_AFTER) -> None:
        for retired, kept in await self._store.merges.unfinished(wall_time() - after):
            await self._move(retired, kept, now)

    async def _move(self, retired: PatientKeys, kept: PatientKeys, now: int) -> None:
        merges = self._store.merges
        if (sealed := await merges.seal(retired, kept)) is not None:
            events: list[PatientEvent] = sealed.facts
            if await merges.knows_age(kept):  # then the survivor's record of who they are stands
                events = [each for each in events if not isinstance(each, Demographics)]
            for versions in await self._store.patients.versions(retired):
                events += versions
            for start in range(0, len(events), _EVENT_BATCH_SIZE):
                some = events[start : start + _EVENT_BATCH_SIZE]
                message = PatientEvents(
                    kept.patient, some, max(now, sealed.at), now, wall_time(), b"m"
                )
                kept = (await self._coalescer.submit(message)).place
            # Before the scores, or the alert rule would see those hours twice.
            await self._move_alerts(retired, kept, now)
            await merges.copy_scores(retired, kept)
        await merges.copy_thinning(retired, kept)
        await merges.finish(retired, had_data=sealed is not None)
