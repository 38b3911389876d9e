"""Alerts, as the jobs, routes and pages use them. Every `now` is from the service's clock."""

import heapq
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import DAY, MINUTE, SECOND
from bsiwatch.scoring.alerts import AlertRule, rule_for
from bsiwatch.scoring.holds import Hold
from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.alerts.burden import burden_tables
from bsiwatch_service.alerts.ehr_tokens import TrustedEhrs
from bsiwatch_service.alerts.lifecycle import AlertLifecycle, AlertPolicy
from bsiwatch_service.alerts.records import ActionRequest, Alert, AlertState, PatientAlertRecord
from bsiwatch_service.alerts.repository import MAX_ATTEMPTS, PATIENT_BATCH_SIZE, AlertRepository
from bsiwatch_service.alerts.storage import BURDEN_DAYS, AlertStore
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import NotFound, Unauthorized, Unavailable
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.outbound.webhook import Webhook
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import ALL_PARTITIONS, PARTITIONS, PatientKeys
from bsiwatch_service.store.store import Store

_NO_ALERT = "no such alert"


class Alerts:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        models: ModelService,
        audit: AuditLog,
        faulty_units: Callable[[], Collection[str]],
    ) -> None:
        """`faulty_units` gives those with a feed or drift alarm. No location is the empty one."""
        self._store = AlertStore(store.client)
        self._settings = settings
        self._models = models
        self._audit = audit
        self._faulty_units = faulty_units
        self._counted_from = 0
        self._repository = AlertRepository(self._store, self._policy)
        self._ehrs = TrustedEhrs(settings.cds_keys)

    async def evaluate(self, now: int) -> None:
        """Put newly closed hours through the rule, and escalate or end what is due by `now`."""
        members = await self._store.members(("closed", None, None), ("standing", None, now))
        await self._repository.bring_up_to_date(list(map(PatientKeys.of_member, members)), now)
        if self._settings.clock == "events":  # a replay's days pass faster than keys expire
            kept = now // DAY - BURDEN_DAYS
            await self._store.forget_counts(range(max(self._counted_from, kept - 31), kept))
            self._counted_from = kept

    async def deliver(self) -> None:
        """Runs until it is cancelled, if there is a webhook."""
        if self._settings.webhook_url:
            await Webhook(self._settings).deliver(self._repository)

    async def rule(self) -> AlertRule | None:
        return self._policy().rule

    async def states(self, places: Sequence[PatientKeys], now: int) -> list[AlertState]:
        return [each.state() for each in await self._repository.look(places, now)]

    async def of_patient(self, place: PatientKeys, now: int) -> list[Alert]:
        """Oldest first, with those that have ended."""
        return (await self._repository.look([place], now))[0].record.alerts

    async def recent(
        self,
        now: int,
        since: int | None = None,
        location: str | None = None,
        active: bool = False,
        limit: int = 200,
    ) -> list[Alert]:
        """Newest first. `active` leaves out those that have ended or were dismissed."""
        index = await self._store.members(
            ("standing", None, None) if active else ("alerted", since, None)
        )
        members = sorted(index, key=index.__getitem__, reverse=True)
        found: list[Alert] = []
        for start in range(0, len(members), PATIENT_BATCH_SIZE):
            if not active and len(found) == limit and index[members[start]] < found[-1].at:
                break
            places = list(map(PatientKeys.of_member, members[start : start + PATIENT_BATCH_SIZE]))
            found += [
                alert
                for lifecycle in await self._repository.look(places, now)
                for alert in lifecycle.record.alerts
                if (since is None or alert.at >= since)
                and location in (None, alert.location)
                and not (active and alert.status in ("ended", "dismissed"))
            ]
            found = heapq.nlargest(limit, found, key=lambda each: (each.at, each.id))
        return found

    async def held(self, now: int) -> list[tuple[Stay, Hold]]:
        """The patients for whom the rule would alert, but for a hold."""
        members = await self._store.members(("standing", None, None))
        lifecycles = await self._repository.look(
            list(map(PatientKeys.of_member, sorted(members))), now
        )
        found = ((each.stay(), each.state()) for each in lifecycles)
        return [(stay, s.hold) for stay, s in found if stay and s.hold and s.status == "held"]

    async def act(
        self,
        alert_id: str,
        action_request: ActionRequest,
        now: int,
        place: PatientKeys | None = None,
    ) -> Alert:
        """Any wish but to unmute. Giving the alert's `place` saves looking for it."""

        def work(lifecycle: AlertLifecycle) -> Alert:
            for alert in lifecycle.record.alerts:
                if alert.id == alert_id:
                    lifecycle.act(alert, action_request)
                    return alert
            raise NotFound(_NO_ALERT)

        if (place := place or (await self.locate([alert_id])).get(alert_id)) is None:
            raise NotFound(_NO_ALERT)
        alert = await self._repository.change(place, now, work)
        await self._audit.change(
            action_request.by, action_request.kind, {"alert": alert_id}, PatientKeys(alert.patient)
        )
        return alert

    async def mute(self, place: PatientKeys, action_request: ActionRequest, now: int) -> AlertState:
        def work(lifecycle: AlertLifecycle) -> AlertState:
            lifecycle.mute(action_request)
            return lifecycle.state()

        state = await self._repository.change(place, now, work)
        await self._audit.change(action_request.by, action_request.kind, {}, place)
        return state

    async def locate(self, alert_ids: Collection[str]) -> dict[str, PatientKeys]:
        """Whose these alerts are. Only a merge moves one from the partition that its id names."""
        wanted = set()
        homes = set()
        for each in alert_ids:
            with suppress(ValueError):
                if (number := uuid.UUID(each).bytes[0]) < PARTITIONS:
                    wanted.add(each)
                    homes.add(ALL_PARTITIONS[number])
        found: dict[str, PatientKeys] = {}
        for partitions in (list(homes), ALL_PARTITIONS):
            if len(found) < len(wanted):
                members = await self._store.members(("alerted", None, None), partitions=partitions)
                for lifecycle in await self._repository.look(
                    list(map(PatientKeys.of_member, members)), 0
                ):
                    found |= {
                        e.id: lifecycle.place for e in lifecycle.record.alerts if e.id in wanted
                    }
        return found

    async def merge(self, retired: PatientKeys, survivor: PatientKeys, now: int) -> None:
        """Move the alerts and any mute. Safe to run again, or twice at once."""
        for _ in range(MAX_ATTEMPTS):
            (stored,) = await self._store.read([retired])
            if stored.record:
                await self._repository.change(survivor, now, partial(_absorb, stored.record))
            if await self._store.retire(stored):
                return
        raise Unavailable("a merged patient's alerts are being changed")

    async def burden(self, now: int, days: int = 7) -> dict[str, Any]:
        """Of the last `days` UTC days, today among them."""
        policy = self._policy()
        span = range(now // DAY - days + 1, now // DAY + 1)
        return {
            "mode": policy.mode,
            "budget": policy.budget,
            "threshold": policy.rule.threshold if policy.rule else None,
            **burden_tables(await self._store.counts(span), span),
            **await self.backlog(),
        }

    async def backlog(self) -> dict[str, float | None]:
        """The webhook messages that the receiver has not yet accepted."""
        members = await self._store.members(("outbox", None, None))
        lifecycles = await self._repository.look(list(map(PatientKeys.of_member, members)), 0)
        made = [n.at for each in lifecycles for alert in each.record.alerts for n in alert.unsent]
        oldest = max(0, wall_time() - min(made)) // SECOND if made else None
        return {"undelivered": len(made), "oldest_undelivered_seconds": oldest}

    async def ehr_caller(self, token: str, path: str) -> str:
        """Who signed this JWT for the route at `path`. Raises `Unauthorized`."""
        checked = self._ehrs.check(token, (self._settings.public_url or "").rstrip("/") + path)
        if not await self._store.first_use(checked.nonce, checked.seconds):
            raise Unauthorized("the token's jti has been used before")
        return checked.principal

    def _policy(self) -> AlertPolicy:
        scorer = self._models.champion()
        settings = self._settings
        mode = self._models.registry.mode
        return AlertPolicy(
            *_of_bundle(scorer, settings.alert_budget),
            settings.alert_budget,
            scorer.metadata,
            mode,
            sending=mode == "live" and bool(settings.webhook_url),
            replaying=settings.clock == "events",
            escalate_after=settings.escalate_after_minutes * MINUTE,
            faulty_units=self._faulty_units(),
        )


@lru_cache(maxsize=1)
def _of_bundle(scorer: Scorer, budget: float) -> tuple[AlertRule | None, Labeller]:
    manifest = scorer.bundle.manifest
    return rule_for(manifest.thresholds, budget), Labeller(manifest.cultures)


def _absorb(packed: bytes, lifecycle: AlertLifecycle) -> None:
    lifecycle.absorb(PatientAlertRecord.unpack(packed))
