"""From the events of one request to its receipt."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bsiwatch.clinical.events import Discharge, Event, Patient, known_at
from bsiwatch.clinical.times import HOUR, MINUTE, format_time
from bsiwatch.errors import EventError
from bsiwatch_service.ingest.coalescer import Applied, Coalescer
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.store import patients
from bsiwatch_service.store.clock import wall_time
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.patients import Message
from bsiwatch_service.store.store import Store

FUTURE_MINUTES = 15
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

    accepted: int = 0
    duplicates: int = 0
    rejected: list[Rejection] = field(default_factory=list)
    journalled_only: list[int] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)


class Intake:
    def __init__(
        self,
        store: Store,
        scorer: StateScorer,
        metrics: Metrics,
        close_hours: Callable[[int], Awaitable[None]],
    ) -> None:
        self._clock, self._scorer, self._metrics = store.clock, scorer, metrics
        self._coalescer = Coalescer(scorer)
        self._close_hours = close_hours

    async def take(self, events: Sequence[Event | EventError]) -> Receipt:
        """Returns once all that it accepts is durable. An error stands for an unreadable event."""
        receipt, received_at = Receipt(), wall_time()
        groups = self._sort(events, receipt, received_at)
        if groups and not self._clock.follows_events:
            await self._apply(groups, received_at, received_at, received_at, receipt)
        elif groups:
            known = [known_at(event) for _, own in groups.values() for event in own]
            before = await self._clock.now()
            since = min(known) if before is None else before
            now = max(since, *known)
            await self._apply(groups, now, since, received_at, receipt)
            # Only now, or another worker could close an hour without this request's events.
            await self._clock.advance(now)
            if now // HOUR > since // HOUR:
                await self._close_hours(now)
        self._count(receipt)
        return receipt

    def _sort(
        self, events: Sequence[Event | EventError], receipt: Receipt, now: int
    ) -> dict[Patient, tuple[list[int], list[Event]]]:
        groups: dict[Patient, tuple[list[int], list[Event]]] = {}
        latest = float("inf") if self._clock.follows_events else now + FUTURE_MINUTES * MINUTE
        for index, event in enumerate(events):
            if isinstance(event, EventError):
                receipt.rejected.append(Rejection(index, str(event)))
            elif known_at(event) > latest:
                reason = (
                    f"{format_time(known_at(event))} is more than {FUTURE_MINUTES} minutes "
                    "in the future: check the sender's clock and UTC offset"
                )
                receipt.rejected.append(Rejection(index, reason))
            else:
                indexes, own = groups.get(event.patient) or groups.setdefault(
                    event.patient, ([], [])
                )
                indexes.append(index)
                own.append(event)
        return groups

    async def _apply(
        self,
        groups: dict[Patient, tuple[list[int], list[Event]]],
        now: int,
        since: int,
        received_at: int,
        receipt: Receipt,
    ) -> None:
        items = list(groups.items())
        for start in range(0, len(items), _PATIENTS_AT_ONCE):
            some, futures = items[start : start + _PATIENTS_AT_ONCE], []
            for patient, (_, own) in some:
                # A sender's clock may run a little fast. Its values must still count at once.
                at = max([now, *[known_at(each) for each in own if type(each) is not Discharge]])
                message = Message(Place(patient), own, at, since, received_at)
                futures.append(self._coalescer.submit(message))
            applied = [await futures[0]] if len(futures) == 1 else await asyncio.gather(*futures)
            for (patient, (indexes, _)), each in zip(some, applied, strict=True):
                self._note(patient, indexes, each, receipt)
        if receipt.rejected or receipt.journalled_only:
            receipt.rejected.sort(key=lambda each: each.index)
            receipt.journalled_only.sort()

    def _note(self, patient: Patient, indexes: list[int], applied: Applied, into: Receipt) -> None:
        for index, outcome in zip(indexes, applied.outcomes, strict=True):
            if outcome == patients.ACCEPTED:
                into.accepted += 1
            elif outcome == patients.DUPLICATE:
                into.duplicates += 1
            elif outcome == patients.JOURNALLED_ONLY:
                into.accepted += 1
                into.journalled_only.append(index)
            else:
                into.rejected.append(Rejection(index, _LIMITS[outcome]))
        into.scores.append(self._scorer.json(patient, applied.score))

    def _count(self, receipt: Receipt) -> None:
        for outcome, count in (
            ("accepted", receipt.accepted - len(receipt.journalled_only)),
            ("duplicate", receipt.duplicates),
            ("journalled_only", len(receipt.journalled_only)),
            ("rejected", len(receipt.rejected)),
        ):
            if count:
                self._metrics.events[outcome].inc(count)
