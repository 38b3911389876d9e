"""Merges and reassignments. Each runs in steps that are safe to repeat."""

from collections.abc import Sequence

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import IdentityChange, Merge, PatientEvent, Reassignment, StayEvent
from bsiwatch.clinical.inheritance import inherit
from bsiwatch.clinical.reassignment import reassign
from bsiwatch.clinical.stays import resolve_stays
from bsiwatch.clinical.times import SECOND
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.errors import EventError
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.ingest.coalescer import Coalescer
from bsiwatch_service.patients.merges import MergeStore
from bsiwatch_service.patients.repository import CommitMode, PatientEvents, PatientRepository
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import PatientKeys

_EVENT_BATCH_SIZE = 2000
_ABANDONED_AFTER = 5 * SECOND


class Merger:
    """Moves events and alerts from one patient to another, and for a merge their scores too."""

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

    async def apply(self, change: IdentityChange, now: int) -> bool:
        """Return False if it had been applied already. Raise `EventError` if it cannot be."""
        if isinstance(change, Merge):
            return await self._merge(change, now)
        return await self._reassign(change, now)

    async def _merge(self, event: Merge, now: int) -> bool:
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
            own = await merges.facts(survivor)
            events = inherit(survivor.patient, own, sealed.facts)
            events += await self._observations(retired)
            survivor = await self._commit(survivor, events, max(now, sealed.at), now, b"m")
            # Alerts move before scores, or the alert rule would see those hours twice.
            await self._alerts.merge(retired, survivor, now)
            await merges.copy_scores(retired, survivor)
        await merges.copy_thinning(retired, survivor)
        await merges.finish(retired, had_data=sealed is not None)

    async def _reassign(self, change: Reassignment, now: int) -> bool:
        """Copy, and then withdraw. The journal gets those events, so the archive needs no more."""
        merges = self._merges
        survivors = await merges.survivors([change.patient, change.into])
        source = PatientKeys(survivors.get(change.patient, change.patient))
        target = PatientKeys(survivors.get(change.into, change.into))
        if source.patient == target.patient or await merges.is_applied(change):
            return False
        facts = await merges.facts(source)
        transfer = reassign(
            change._replace(into=target.patient),
            facts + await self._observations(source),
            await merges.facts(target) + await self._observations(target),
        )
        if change.visit and not transfer.withdrawals:
            raise EventError("the patient has no such visit to move, or it has not arrived yet")
        at = max(now, change.time)
        await self._commit(target, transfer.copies, at, now, b"w")
        if _is_in_icu(facts) and not _is_in_icu(facts + transfer.withdrawals):
            await self._alerts.merge(source, target, now)
        # The stays go last, since a second attempt finds the results by them.
        await self._commit(source, transfer.withdrawals[::-1], at + 1, now, b"w")
        await merges.mark_applied(change)
        return True

    async def _observations(self, patient_keys: PatientKeys) -> list[PatientEvent]:
        groups = await self._patients.versions(patient_keys)
        return [version for versions in groups for version in versions]

    async def _commit(
        self,
        patient_keys: PatientKeys,
        events: Sequence[PatientEvent],
        at: int,
        now: int,
        mode: CommitMode,
    ) -> PatientKeys:
        """Store events in batches, and return whom they went to: a merge may come between."""
        for start in range(0, len(events), _EVENT_BATCH_SIZE):
            batch = events[start : start + _EVENT_BATCH_SIZE]
            message = PatientEvents(patient_keys.patient, batch, at, now, wall_time(), mode)
            patient_keys = (await self._coalescer.submit(message)).patient_keys
        return patient_keys


def _is_in_icu(events: Sequence[PatientEvent]) -> bool:
    stays = resolve_stays(event for event in events if isinstance(event, StayEvent))
    return bool(stays) and stays[-1].end is None
