"""Reading alerts. Every `now` is from the service's clock."""

import heapq
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import DAY, SECOND
from bsiwatch.scoring.holds import Hold
from bsiwatch_service.alerts.burden import burden_tables
from bsiwatch_service.alerts.records import Alert, AlertState
from bsiwatch_service.alerts.repository import PATIENT_BATCH_SIZE, AlertRepository
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import ALL_PARTITIONS, PARTITIONS, PatientKeys


class AlertQueries:
    """Answers questions about alerts, and changes nothing."""

    def __init__(self, repository: AlertRepository) -> None:
        self._repository = repository
        self._store = repository.store
        self.policy = repository.policy

    async def states(self, patients: Sequence[PatientKeys], now: int) -> list[AlertState]:
        return [lifecycle.state() for lifecycle in await self._repository.preview(patients, now)]

    async def of_patient(
        self, patient_keys: PatientKeys, now: int
    ) -> tuple[AlertState, list[Alert]]:
        """Return the patient's state and all their alerts, ended ones too, oldest first."""
        (lifecycle,) = await self._repository.preview([patient_keys], now)
        return lifecycle.state(), lifecycle.record.alerts

    async def recent(
        self,
        now: int,
        since: int | None = None,
        location: str | None = None,
        active: bool = False,
        limit: int = 200,
    ) -> list[Alert]:
        """Return alerts, newest first. `active` leaves out the ended and the dismissed."""
        index = await self._store.members(
            ("standing", None, None) if active else ("alerted", since, None)
        )
        members = sorted(index, key=index.__getitem__, reverse=True)
        alerts: list[Alert] = []
        for start in range(0, len(members), PATIENT_BATCH_SIZE):
            if not active and len(alerts) == limit and index[members[start]] < alerts[-1].at:
                break
            patients = list(map(PatientKeys.of_member, members[start : start + PATIENT_BATCH_SIZE]))
            alerts += [
                alert
                for lifecycle in await self._repository.preview(patients, now)
                for alert in lifecycle.record.alerts
                if (since is None or alert.at >= since)
                and location in (None, alert.location)
                and not (active and alert.status in ("ended", "dismissed"))
            ]
            alerts = heapq.nlargest(limit, alerts, key=lambda alert: (alert.at, alert.id))
        return alerts

    async def held(self, now: int) -> list[tuple[Stay, Hold]]:
        """Return the patients for whom the rule would alert, but for a hold."""
        members = await self._store.members(("standing", None, None))
        lifecycles = await self._repository.preview(
            list(map(PatientKeys.of_member, sorted(members))), now
        )
        states = ((lifecycle.stay(), lifecycle.state()) for lifecycle in lifecycles)
        return [
            (stay, state.hold)
            for stay, state in states
            if stay and state.hold and state.status == "held"
        ]

    async def locate(self, alert_ids: Collection[str]) -> dict[str, PatientKeys]:
        """Return the patient of each alert that exists.

        The partition that an id names is searched first, since only a merge moves an alert out of
        it.
        """
        wanted = set()
        homes = set()
        for alert_id in alert_ids:
            with suppress(ValueError):
                if (number := uuid.UUID(alert_id).bytes[0]) < PARTITIONS:
                    wanted.add(alert_id)
                    homes.add(ALL_PARTITIONS[number])
        owners: dict[str, PatientKeys] = {}
        for partitions in (list(homes), ALL_PARTITIONS):
            if len(owners) < len(wanted):
                members = await self._store.members(("alerted", None, None), partitions=partitions)
                for lifecycle in await self._repository.preview(
                    list(map(PatientKeys.of_member, members)), 0
                ):
                    owners |= {
                        alert.id: lifecycle.patient_keys
                        for alert in lifecycle.record.alerts
                        if alert.id in wanted
                    }
        return owners

    async def burden(self, now: int, days: int = 7) -> dict[str, Any]:
        """Return the alert burden of the last `days` UTC days, including today."""
        policy = self.policy()
        span = range(now // DAY - days + 1, now // DAY + 1)
        return {
            "mode": policy.mode,
            "budget": policy.budget,
            "threshold": policy.rule.threshold if policy.rule else None,
            **burden_tables(await self._store.counts(span), span),
            **await self.backlog(),
        }

    async def backlog(self) -> dict[str, float | None]:
        """Return how many webhook messages are not yet accepted, and the age of the oldest."""
        members = await self._store.members(("outbox", None, None))
        lifecycles = await self._repository.preview(list(map(PatientKeys.of_member, members)), 0)
        created_times = [
            notification.at
            for lifecycle in lifecycles
            for alert in lifecycle.record.alerts
            for notification in alert.pending_notifications
        ]
        oldest = max(0, wall_time() - min(created_times)) // SECOND if created_times else None
        return {"undelivered": len(created_times), "oldest_undelivered_seconds": oldest}
