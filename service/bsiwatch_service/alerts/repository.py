"""Reading and changing stored alerts. Every change is a compare-and-set, so none happens twice."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from bsiwatch.clinical.times import MINUTE
from bsiwatch_service.alerts.lifecycle import AlertLifecycle
from bsiwatch_service.alerts.policy import AlertPolicy
from bsiwatch_service.alerts.records import PatientAlertRecord
from bsiwatch_service.alerts.storage import AlertChange, AlertStore, StoredAlerts
from bsiwatch_service.errors import Unavailable, log_failure
from bsiwatch_service.store.keys import PatientKeys

PATIENT_BATCH_SIZE = 256
MAX_ATTEMPTS = 8
Outcome = TypeVar("Outcome")


class AlertRepository:
    def __init__(self, store: AlertStore, policy: Callable[[], AlertPolicy]) -> None:
        self.store = store
        self.policy = policy

    async def look(self, places: Sequence[PatientKeys], now: int) -> list[AlertLifecycle]:
        """As things stand at `now`, storing nothing. Only a stored change raises an alert."""
        policy = self.policy()
        lifecycles = []
        for start in range(0, len(places), PATIENT_BATCH_SIZE):
            found = await self.store.read(places[start : start + PATIENT_BATCH_SIZE])
            lifecycles += [_lifecycle(policy, each._replace(hourly=[]), now) for each in found]
        return lifecycles

    async def change(
        self, place: PatientKeys, now: int, work: Callable[[AlertLifecycle], Outcome]
    ) -> Outcome:
        """`work` may be called again."""
        for _ in range(MAX_ATTEMPTS):
            (stored,) = await self.store.read([place])
            if stored.merged_into:
                place = stored.merged_into
                continue
            lifecycle = _lifecycle(self.policy(), stored, now)
            outcome = work(lifecycle)
            if await self.store.commit([_change(stored, lifecycle)]) == [True]:
                return outcome
        raise Unavailable("this patient's alerts are being changed; send the request again")

    async def merge(self, retired: PatientKeys, survivor: PatientKeys, now: int) -> None:
        """Move the alerts and any mute. It is safe to run again, or twice at once."""
        for _ in range(MAX_ATTEMPTS):
            (stored,) = await self.store.read([retired])
            if stored.record:
                await self.change(survivor, now, partial(_absorb, stored.record))
            if await self.store.retire(stored):
                return
        raise Unavailable("a merged patient's alerts are being changed")

    async def bring_up_to_date(self, places: Sequence[PatientKeys], now: int) -> None:
        """A patient who is missed here stays in their index, and so has the next turn."""
        policy = self.policy()
        for start in range(0, len(places), PATIENT_BATCH_SIZE):
            changes = []
            for stored in await self.store.read(places[start : start + PATIENT_BATCH_SIZE]):
                try:
                    changes.append(_change(stored, _lifecycle(policy, stored, now)))
                except Exception as error:  # one patient must not silence the ward
                    log_failure("Evaluating a patient's alerts", error)
            await self.store.commit(changes)


def _lifecycle(policy: AlertPolicy, stored: StoredAlerts, now: int) -> AlertLifecycle:
    record = PatientAlertRecord.unpack(stored.record)
    lifecycle = AlertLifecycle(policy, stored.place, record, stored.stays, stored.cultures)
    lifecycle.catch_up(stored.hourly, now)
    return lifecycle


def _absorb(packed: bytes, lifecycle: AlertLifecycle) -> None:
    lifecycle.absorb(PatientAlertRecord.unpack(packed))


def _change(stored: StoredAlerts, lifecycle: AlertLifecycle) -> AlertChange:
    record = lifecycle.record
    looks = [at for each in record.standing() for at in (each.wake_at, each.lapses_at) if at]
    if looks or record.held:
        looks.append(lifecycle.at + MINUTE)  # readers see a discharge at once; this records it
    return AlertChange(
        stored,
        record.pack(),
        record.rule_state.hour,
        record.alerts[-1].at if record.alerts else None,
        min(looks, default=None),
        any(each.pending_notifications for each in record.alerts),
        lifecycle.records,
        lifecycle.counts,
    )
