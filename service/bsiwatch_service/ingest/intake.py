"""From the events of one request to its receipt."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bsiwatch.clinical.events import Discharge, Event, Patient, known_at
from bsiwatch.clinical.times import HOUR, MINUTE, format_time
from bsiwatch.errors import EventError
from bsiwatch_service.ingest.coalescer import Applied, Coalescer
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.store import patients
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.patients import Message
from bsiwatch_service.store.store import Store

FUTURE_MINUTES = 15
_LONG_AGO = -(2**63)
_PATIENTS_AT_ONCE = 128  # so that a large request takes turns with small ones
_LIMITS = {
    patients.TOO_MANY_VERSIONS: f"this observation already has {patients.MOST_VERSIONS} versions",
    patients.TOO_MANY_STAYS: "this patient has too many admissions and discharges",
}


@dataclass(slots=True)
class Rejection:
    index: int
    reason: str


@dataclass(slots=True)
class Receipt:
    """Every event is accepted, a duplicate or rejected.

    `journalled_only` lists the accepted events that are older than the retention, and so are kept
    in the journal but change no score. `scores` has one for each patient with a usable event.
    """

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    journalled_only: list[int]
    scores: list[dict[str, Any]]


@dataclass(slots=True)
class _Group:
    """One patient's events in a request, and the newest instant that they must be scored at."""

    indexes: list[int]
    events: list[Event]
    newest: int


class Intake:
    def __init__(
        self,
        store: Store,
        scorer: StateScorer,
        metrics: Metrics,
        close_hours: Callable[[int], Awaitable[None]],
    ) -> None:
        self._clock, self._scorer, self._counters = store.clock, scorer, metrics.events
        self.coalescer = Coalescer(scorer)
        self._close_hours = close_hours

    async def take(self, events: Sequence[Event | EventError]) -> Receipt:
        """Returns once all that it accepts is durable. An error stands for an unreadable event."""
        receipt = Receipt(0, 0, [], [], [])
        now = since = received_at = wall_time()
        groups = self._sort(events, receipt, now)
        if replaying := bool(self._clock.follows_events and groups):
            known = [known_at(event) for group in groups for event in group.events]
            before = await self._clock.now()
            since = min(known) if before is None else before
            now = max(since, *known)

        for start in range(0, len(groups), _PATIENTS_AT_ONCE):
            some = groups[start : start + _PATIENTS_AT_ONCE]
            futures = [
                self.coalescer.submit(
                    # A sender's clock may run a little fast. Its values must still count at once.
                    Message(each.events, max(now, each.newest), since, received_at)
                )
                for each in some
            ]
            applied = [await futures[0]] if len(some) == 1 else await asyncio.gather(*futures)
            for group, each in zip(some, applied, strict=True):
                self._note(group, each, receipt)

        if replaying:
            # Only now, or another worker could close an hour without this request's events.
            await self._clock.advance(now)
            if now // HOUR > since // HOUR:
                await self._close_hours(now)
        self._finish(receipt)
        return receipt

    def _sort(
        self, events: Sequence[Event | EventError], receipt: Receipt, now: int
    ) -> list[_Group]:
        groups: dict[Patient, _Group] = {}
        latest = math.inf if self._clock.follows_events else now + FUTURE_MINUTES * MINUTE
        for index, event in enumerate(events):
            if isinstance(event, EventError):
                receipt.rejected.append(Rejection(index, str(event)))
            elif (known := known_at(event)) > latest:
                reason = (
                    f"{format_time(known)} is more than {FUTURE_MINUTES} minutes in the future: "
                    "check the sender's clock and UTC offset"
                )
                receipt.rejected.append(Rejection(index, reason))
            else:
                if (group := groups.get(event.patient)) is None:
                    group = groups[event.patient] = _Group([], [], _LONG_AGO)
                group.indexes.append(index)
                group.events.append(event)
                if known > group.newest and type(event) is not Discharge:
                    group.newest = known
        return list(groups.values())

    def _note(self, group: _Group, applied: Applied, into: Receipt) -> None:
        into.scores.append(self._scorer.json(group.events[0].patient, applied.score))
        into.accepted += (accepted := applied.outcomes.count(patients.ACCEPTED))
        if accepted == len(group.events):
            return
        for index, outcome in zip(group.indexes, applied.outcomes, strict=True):
            if outcome == patients.DUPLICATE:
                into.duplicates += 1
            elif outcome == patients.JOURNALLED_ONLY:
                into.journalled_only.append(index)
            elif outcome != patients.ACCEPTED:
                into.rejected.append(Rejection(index, _LIMITS[outcome]))

    def _finish(self, receipt: Receipt) -> None:
        self._counters["accepted"].inc(receipt.accepted)
        if receipt.duplicates:
            self._counters["duplicate"].inc(receipt.duplicates)
        if receipt.rejected:
            self._counters["rejected"].inc(len(receipt.rejected))
            receipt.rejected.sort(key=lambda each: each.index)
        if receipt.journalled_only:
            self._counters["journalled_only"].inc(len(receipt.journalled_only))
            receipt.accepted += len(receipt.journalled_only)
            receipt.journalled_only.sort()
