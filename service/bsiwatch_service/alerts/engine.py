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
from bsiwatch_service.alerts.lifecycle import Policy, Review
from bsiwatch_service.alerts.records import Alert, AlertState, Dossier, Wish
from bsiwatch_service.alerts.repository import PATIENTS_AT_ONCE, TRIES, Desk
from bsiwatch_service.alerts.storage import BURDEN_DAYS, AlertStore
from bsiwatch_service.auth.audit import Audit
from bsiwatch_service.errors import NotFound, Unauthorized, Unavailable
from bsiwatch_service.models.registry import Models
from bsiwatch_service.outbound.webhook import Webhook
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import ALL_PARTITIONS, PARTITIONS, Place
from bsiwatch_service.store.store import Store

_NO_ALERT = "no such alert"


class Alerts:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        models: Models,
        audit: Audit,
        faulty_units: Callable[[], Collection[str]],
    ) -> None:
        """`faulty_units` gives those with a feed or drift alarm. No location is the empty one."""
        self._store, self._settings, self._models = AlertStore(store.link), settings, models
        self._audit, self._faulty_units, self._counted_from = audit, faulty_units, 0
        self._desk, self._ehrs = Desk(self._store, self._policy), TrustedEhrs(settings.cds_keys)

    async def evaluate(self, now: int) -> None:
        """Put newly closed hours through the rule, and escalate or end what is due by `now`."""
        members = await self._store.members(("closed", None, None), ("standing", None, now))
        await self._desk.bring_up_to_date(list(map(Place.of_member, members)), now)
        if self._settings.clock == "events":  # a replay's days pass faster than keys expire
            kept = now // DAY - BURDEN_DAYS
            await self._store.forget_counts(range(max(self._counted_from, kept - 31), kept))
            self._counted_from = kept

    async def deliver(self) -> None:
        """Runs until it is cancelled, if there is a webhook."""
        if self._settings.webhook_url:
            await Webhook(self._settings).deliver(self._desk)

    async def rule(self) -> AlertRule | None:
        return self._policy().rule

    async def states(self, places: Sequence[Place], now: int) -> list[AlertState]:
        return [each.state() for each in await self._desk.look(places, now)]

    async def of_patient(self, place: Place, now: int) -> list[Alert]:
        """Oldest first, with those that have ended."""
        return (await self._desk.look([place], now))[0].dossier.alerts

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
        for start in range(0, len(members), PATIENTS_AT_ONCE):
            if not active and len(found) == limit and index[members[start]] < found[-1].at:
                break
            places = list(map(Place.of_member, members[start : start + PATIENTS_AT_ONCE]))
            found += [
                alert
                for review in await self._desk.look(places, now)
                for alert in review.dossier.alerts
                if (since is None or alert.at >= since)
                and location in (None, alert.location)
                and not (active and alert.status in ("ended", "dismissed"))
            ]
            found = heapq.nlargest(limit, found, key=lambda each: (each.at, each.id))
        return found

    async def held(self, now: int) -> list[tuple[Stay, Hold]]:
        """The patients for whom the rule would alert, but for a hold."""
        members = await self._store.members(("standing", None, None))
        reviews = await self._desk.look(list(map(Place.of_member, sorted(members))), now)
        found = ((each.stay(), each.state()) for each in reviews)
        return [(stay, s.hold) for stay, s in found if stay and s.hold and s.status == "held"]

    async def act(self, alert_id: str, wish: Wish, now: int, place: Place | None = None) -> Alert:
        """Any wish but to unmute. Giving the alert's `place` saves looking for it."""

        def work(review: Review) -> Alert:
            for alert in review.dossier.alerts:
                if alert.id == alert_id:
                    review.act(alert, wish)
                    return alert
            raise NotFound(_NO_ALERT)

        if (place := place or (await self.locate([alert_id])).get(alert_id)) is None:
            raise NotFound(_NO_ALERT)
        alert = await self._desk.change(place, now, work)
        await self._audit.change(wish.by, wish.kind, {"alert": alert_id}, Place(alert.patient))
        return alert

    async def mute(self, place: Place, wish: Wish, now: int) -> AlertState:
        def work(review: Review) -> AlertState:
            review.mute(wish)
            return review.state()

        state = await self._desk.change(place, now, work)
        await self._audit.change(wish.by, wish.kind, {}, place)
        return state

    async def locate(self, alert_ids: Collection[str]) -> dict[str, Place]:
        """Whose these alerts are. Only a merge moves one from the partition that its id names."""
        wanted, homes = set(), set()
        for each in alert_ids:
            with suppress(ValueError):
                if (number := uuid.UUID(each).bytes[0]) < PARTITIONS:
                    wanted.add(each)
                    homes.add(ALL_PARTITIONS[number])
        found: dict[str, Place] = {}
        for partitions in (list(homes), ALL_PARTITIONS):
            if len(found) < len(wanted):
                members = await self._store.members(("alerted", None, None), partitions=partitions)
                for review in await self._desk.look(list(map(Place.of_member, members)), 0):
                    found |= {e.id: review.place for e in review.dossier.alerts if e.id in wanted}
        return found

    async def merge(self, retired: Place, survivor: Place, now: int) -> None:
        """Move the alerts and any mute. Safe to run again, or twice at once."""
        for _ in range(TRIES):
            (stored,) = await self._store.read([retired])
            if stored.dossier:
                await self._desk.change(survivor, now, partial(_absorb, stored.dossier))
            if await self._store.retire(stored):
                return
        raise Unavailable("a merged patient's alerts are being changed")

    async def burden(self, now: int, days: int = 7) -> dict[str, Any]:
        """Of the last `days` UTC days, today among them."""
        policy, span = self._policy(), range(now // DAY - days + 1, now // DAY + 1)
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
        reviews = await self._desk.look(list(map(Place.of_member, members)), 0)
        made = [n.at for each in reviews for alert in each.dossier.alerts for n in alert.unsent]
        oldest = max(0, wall_time() - min(made)) // SECOND if made else None
        return {"undelivered": len(made), "oldest_undelivered_seconds": oldest}

    async def ehr_caller(self, token: str, path: str) -> str:
        """Who signed this JWT for the route at `path`. Raises `Unauthorized`."""
        checked = self._ehrs.check(token, (self._settings.public_url or "").rstrip("/") + path)
        if not await self._store.first_use(checked.nonce, checked.seconds):
            raise Unauthorized("the token's jti has been used before")
        return checked.caller

    def _policy(self) -> Policy:
        scorer, settings = self._models.champion(), self._settings
        mode = self._models.lineup.mode
        return Policy(
            *_of_bundle(scorer, settings.alert_budget),
            settings.alert_budget,
            scorer.legend,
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


def _absorb(packed: bytes, review: Review) -> None:
    review.absorb(Dossier.unpack(packed))
