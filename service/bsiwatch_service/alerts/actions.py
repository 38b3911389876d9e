"""Clinicians' actions on alerts. Each is recorded in the audit trail."""

from bsiwatch_service.alerts.lifecycle import AlertLifecycle
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.records import ActionRequest, Alert, AlertState
from bsiwatch_service.alerts.repository import AlertRepository
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import NotFound
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

_NO_ALERT = "no such alert"


class AlertActions:
    """Acknowledges, snoozes, dismisses and mutes, at the time on the service's clock."""

    def __init__(
        self, repository: AlertRepository, queries: AlertQueries, audit: AuditLog, clock: Clock
    ) -> None:
        self._repository = repository
        self._queries = queries
        self._audit = audit
        self._clock = clock

    async def act(
        self, alert_id: str, request: ActionRequest, patient_keys: PatientKeys | None = None
    ) -> Alert:
        """Apply any action but unmuting. Giving the alert's patient saves looking for them."""

        def work(lifecycle: AlertLifecycle) -> Alert:
            for alert in lifecycle.record.alerts:
                if alert.id == alert_id:
                    lifecycle.act(alert, request)
                    return alert
            raise NotFound(_NO_ALERT)

        if (
            patient_keys := patient_keys or (await self._queries.locate([alert_id])).get(alert_id)
        ) is None:
            raise NotFound(_NO_ALERT)
        alert = await self._repository.change(patient_keys, await self._clock.now() or 0, work)
        details = {"alert": alert_id}
        await self._audit.change(request.by, request.kind, details, PatientKeys(alert.patient))
        return alert

    async def mute(self, patient_keys: PatientKeys, request: ActionRequest) -> AlertState:
        """Mute or unmute the patient's stay."""

        def work(lifecycle: AlertLifecycle) -> AlertState:
            lifecycle.mute(request)
            return lifecycle.state()

        state = await self._repository.change(patient_keys, await self._clock.now() or 0, work)
        await self._audit.change(request.by, request.kind, {}, patient_keys)
        return state
