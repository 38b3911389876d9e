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
    """Loads each patient's `AlertLifecycle` from the store, and commits its changes."""

    def __init__(self, store: AlertStore, policy: Callable[[], AlertPolicy]) -> None:
        self.store = store
        self.policy = policy

    async def preview(self, patients: Sequence[PatientKeys], now: int) -> list[AlertLifecycle]:
        """Return the patients' alerts as of `now`, storing nothing.

        New scores are left out, since only a stored change may raise an alert.
        """
        policy = self.policy()
        lifecycles = []
        for start in range(0, len(patients), PATIENT_BATCH_SIZE):
            batch = await self.store.read(patients[start : start + PATIENT_BATCH_SIZE])
            lifecycles += [_lifecycle(policy, stored._replace(hourly=[]), now) for stored in batch]
        return lifecycles

    async def change(
        self, patient_keys: PatientKeys, now: int, work: Callable[[AlertLifecycle], Outcome]
    ) -> Outcome:
        """Apply `work` to a patient's alerts and commit them.

        After a conflict it is called again.
        """
        for _ in range(MAX_ATTEMPTS):
            (stored,) = await self.store.read([patient_keys])
            if stored.merged_into:
                patient_keys = stored.merged_into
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

    async def bring_up_to_date(self, patients: Sequence[PatientKeys], now: int) -> None:
        """Apply new official scores and the passing of time to these patients' alerts.

        A patient whose commit fails stays in the index, and so is tried again in the next round.
        """
        policy = self.policy()
        for start in range(0, len(patients), PATIENT_BATCH_SIZE):
            changes = []
            for stored in await self.store.read(patients[start : start + PATIENT_BATCH_SIZE]):
                try:
                    changes.append(_change(stored, _lifecycle(policy, stored, now)))
                except Exception as error:  # One patient must not silence the ward.
                    log_failure("Evaluating a patient's alerts", error)
            await self.store.commit(changes)


def _lifecycle(policy: AlertPolicy, stored: StoredAlerts, now: int) -> AlertLifecycle:
    record = PatientAlertRecord.unpack(stored.record)
    lifecycle = AlertLifecycle(policy, stored.patient_keys, record, stored.stays, stored.cultures)
    lifecycle.catch_up(stored.hourly, now)
    return lifecycle


def _absorb(packed: bytes, lifecycle: AlertLifecycle) -> None:
    lifecycle.absorb(PatientAlertRecord.unpack(packed))


def _change(stored: StoredAlerts, lifecycle: AlertLifecycle) -> AlertChange:
    record = lifecycle.record
    check_times = [
        at for alert in record.active_alerts() for at in (alert.wake_at, alert.lapses_at) if at
    ]
    if check_times or record.held or lifecycle.suspended_alert():
        # Readers see a discharge or a return at once, and this check stores it.
        check_times.append(lifecycle.at + MINUTE)
    return AlertChange(
        stored,
        record.pack(),
        record.rule_state.hour,
        record.alerts[-1].at if record.alerts else None,
        min(check_times, default=None),
        any(alert.pending_notifications for alert in record.alerts),
        lifecycle.records,
        lifecycle.counts,
    )
