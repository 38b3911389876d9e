"""Merging two patients: the decision is atomic, and the data follows in steps that can resume."""

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Merge
from bsiwatch.clinical.identity import is_inherited
from bsiwatch.clinical.times import SECOND
from bsiwatch.clinical.wire import event_to_json
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.ingest.coalescer import Coalescer
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.patients.repository import PatientEvents, PatientRepository
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import PatientKeys

_EVENT_BATCH_SIZE = 2000
_ABANDONED_AFTER = 5 * SECOND


class Merger:
    """Moves a retired patient's events, alerts and scores to their survivor."""

    def __init__(
        self,
        merges: MergeStore,
        patients: PatientRepository,
        alerts: AlertRepository,
        coalescer: Coalescer,
        catalogue: Catalogue,
    ) -> None:
        self._merges = merges
        self._patients = patients
        self._alerts = alerts
        self._coalescer = coalescer
        self._catalogue = catalogue

    async def merge(self, event: Merge, now: int) -> bool:
        """Merge two patients. Return False if they were one patient already."""
        patients = self._patients
        if patients.known_survivor(event.patient) == patients.known_survivor(event.into):
            return False
        as_json = event_to_json(event, self._catalogue)
        retired, survivor = await self._merges.decide(event, as_json, now, wall_time())
        if retired is not None:
            await self._move(retired, survivor, now)
        else:  # This may be the resend of a merge that stopped halfway.
            await self.finish_abandoned(now, after=0)
        for patient in {event.patient, event.into} - {survivor.patient}:
            patients.redirect(patient, survivor.member)
        return retired is not None

    async def finish_abandoned(self, now: int, after: int = _ABANDONED_AFTER) -> None:
        for retired, survivor in await self._merges.unfinished(wall_time() - after):
            await self._move(retired, survivor, now)

    async def _move(self, retired: PatientKeys, survivor: PatientKeys, now: int) -> None:
        merges = self._merges
        if (sealed := await merges.seal(retired, survivor)) is not None:
            known = await merges.stay_events(survivor)
            events = [event for event in sealed.facts if is_inherited(event, known)]
            for versions in await self._patients.versions(retired):
                events += versions
            for start in range(0, len(events), _EVENT_BATCH_SIZE):
                batch = events[start : start + _EVENT_BATCH_SIZE]
                message = PatientEvents(
                    survivor.patient, batch, max(now, sealed.at), now, wall_time(), b"m"
                )
                survivor = (await self._coalescer.submit(message)).patient_keys
            # Alerts move before scores, or the alert rule would see those hours twice.
            await self._alerts.merge(retired, survivor, now)
            await merges.copy_scores(retired, survivor)
        await merges.copy_thinning(retired, survivor)
        await merges.finish(retired, had_data=sealed is not None)
