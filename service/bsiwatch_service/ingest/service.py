"""From the events of one request to its receipt."""

import asyncio
import math
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from bsiwatch.clinical.events import (
    UNDATED,
    Discharge,
    Event,
    Merge,
    Movement,
    Observation,
    Patient,
    PatientEvent,
    known_at,
    parse_event,
)
from bsiwatch.clinical.times import HOUR, MINUTE, SECOND, format_time
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.errors import EventError
from bsiwatch_service.alerts.evaluator import AlertEvaluator
from bsiwatch_service.ingest.coalescer import Applied, Coalescer
from bsiwatch_service.ingest.merger import Merger
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.patients.repository import (
    ACCEPTED,
    DUPLICATE,
    JOURNALLED_ONLY,
    MAX_VERSIONS,
    TOO_MANY_STAYS,
    TOO_MANY_VERSIONS,
    CommitMode,
    PatientEvents,
    PatientRepository,
)
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock, wall_time
from bsiwatch_service.store.hashes import HashStore

FUTURE_MINUTES = 15
_LONG_AGO = -(2**63)
_PATIENT_BATCH_SIZE = 128  # This lets a large request take turns with small ones.
_ABANDONED_AFTER = 10 * SECOND
_LIMITS = {
    TOO_MANY_VERSIONS: f"this observation already has {MAX_VERSIONS} versions",
    TOO_MANY_STAYS: "this patient has too many admissions and discharges",
}


class Rejection(NamedTuple):
    """An event that was not stored, by its position in the request."""

    position: int
    error: EventError


@dataclass(slots=True)
class Receipt:
    """What became of a request's events. `EventsReceipt` describes the fields."""

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    journalled_only: list[int]
    scores: list[dict[str, Any]]


@dataclass(slots=True)
class _Group:
    """One patient's events in a request, and the newest instant that they must be scored at."""

    patient: Patient
    indexes: list[int]
    events: list[PatientEvent]
    newest: int


class IngestService:
    """Stores and scores events.

    Each call returns once all that it accepts is durable. An `EventError` among the events stands
    for one that could not be read.
    """

    def __init__(
        self,
        client: RedisClient,
        clock: Clock,
        patients: PatientRepository,
        scorer: PatientScorer,
        coalescer: Coalescer,
        merger: Merger,
        evaluator: AlertEvaluator,
        metrics: Metrics,
    ) -> None:
        self._unfinished = HashStore(client, keys.UNFINISHED)
        self._clock = clock
        self._patients = patients
        self._scorer = scorer
        self.coalescer = coalescer
        self._merger = merger
        self._evaluator = evaluator
        self._counters = metrics.events

    async def ingest(
        self, events: Sequence[Event | EventError], scored: bool = True, mode: CommitMode = b"e"
    ) -> Receipt:
        """Store events and score their patients.

        Unless `scored`, it does not wait for the scores, and the receipt has none.
        """
        receipt = Receipt(0, 0, [], [], [])
        now = since = received_at = wall_time()
        groups, merges = self._group_by_patient(events, receipt.rejected, now)
        replaying = bool(self._clock.follows_events and (groups or merges))
        if replaying:
            known = [
                known_at(event)
                for group in groups
                for event in group.events
                if event.time != UNDATED
            ]
            before = await self._clock.now()
            since = min(known, default=UNDATED) if before is None else before
            now = max([since, *known])
            replaying = bool(known)
        if merges:
            for merge in merges:
                if await self._merger.merge(merge, since):
                    receipt.accepted += 1
                else:
                    receipt.duplicates += 1
            groups, _ = self._group_by_patient(events, [], received_at, with_survivors=scored)

        for start in range(0, len(groups), _PATIENT_BATCH_SIZE):
            batch = groups[start : start + _PATIENT_BATCH_SIZE]
            futures = [
                self.coalescer.submit(
                    # A sender's clock may run a little fast. Its values must still count at once.
                    PatientEvents(
                        group.patient,
                        group.events,
                        max(now, group.newest),
                        since,
                        received_at,
                        mode,
                    ),
                    scored,
                )
                for group in batch
            ]
            applied = [await futures[0]] if len(batch) == 1 else await asyncio.gather(*futures)
            for group, result in zip(batch, applied, strict=True):
                self._add_to_receipt(group, result, receipt)

        if replaying:
            # The clock moves last, or another worker could close an hour without these events.
            await self._clock.advance(now)
            if now // HOUR > since // HOUR:
                await self._evaluator.advance_to(now)
        self._finish(receipt)
        return receipt

    async def ingest_atomic(
        self, events: Sequence[Event | EventError], scored: bool = True
    ) -> Receipt:
        """Store all of the events, even if this worker dies, or none if any is rejected."""
        refused: list[Rejection] = []
        groups, merges = self._group_by_patient(events, refused, wall_time())
        if refused:
            self._counters["rejected"].inc(len(events))
            return Receipt(0, 0, refused, [], [])
        survivor = self._patients.known_survivor
        if len(groups) < 2 and all(
            survivor(merge.patient) == survivor(merge.into) for merge in merges
        ):
            return await self.ingest(events, scored, b"w")  # A single script is already atomic.
        catalogue = self._scorer.models.champion().catalogue
        name = f"{wall_time()} {secrets.token_hex(8)}"
        sent = [
            event_to_json(event, catalogue) for event in events if not isinstance(event, EventError)
        ]
        await self._unfinished.put({name: orjson.dumps(sent)}, even_when_full=False)
        receipt = await self.ingest(events, scored, b"w")
        await self._unfinished.remove(name)
        return receipt

    async def finish_abandoned(self, now: int) -> None:
        """Finish the merges and transactions whose worker died, or lost Redis, halfway."""
        await self._merger.finish_abandoned(now)
        for name in sorted(await self._unfinished.names()):
            if int(name.partition(" ")[0]) < wall_time() - _ABANDONED_AFTER:
                (packed,) = await self._unfinished.get(name)
                catalogue = self._scorer.models.champion().catalogue
                events = [parse_event(sent, catalogue) for sent in orjson.loads(packed or b"[]")]
                await self.ingest(events, False, b"w")
                await self._unfinished.remove(name)

    def _group_by_patient(
        self,
        events: Sequence[Event | EventError],
        rejected: list[Rejection],
        now: int,
        with_survivors: bool = False,
    ) -> tuple[list[_Group], list[Merge]]:
        """Group the events by patient, set the merges apart, and add the bad ones to `rejected`.

        `with_survivors` gives each merge's survivor a group, and so a score.
        """
        groups: dict[Patient, _Group] = {}
        merges: list[Merge] = []
        latest = math.inf if self._clock.follows_events else now + FUTURE_MINUTES * MINUTE
        for index, event in enumerate(events):
            if isinstance(event, EventError):
                rejected.append(Rejection(index, event))
            elif (known := known_at(event)) > latest:
                rejected.append(Rejection(index, future_error(known)))
            elif isinstance(event, Merge):
                merges.append(event)
                if with_survivors:
                    self._group(groups, event.into)
            else:
                group = groups.get(event.patient) or self._group(groups, event.patient)
                group.indexes.append(index)
                group.events.append(event)
                if known > group.newest and (type(event) is Observation or not _leaves(event)):
                    group.newest = known
        return list(groups.values()), merges

    def _group(self, groups: dict[Patient, _Group], patient: Patient) -> _Group:
        patient = self._patients.known_survivor(patient)
        return groups.setdefault(patient, _Group(patient, [], [], _LONG_AGO))

    def _add_to_receipt(self, group: _Group, applied: Applied, into: Receipt) -> None:
        if applied.score is not None:
            into.scores.append(self._scorer.json(applied.patient_keys.patient, applied.score))
        accepted = applied.outcomes.count(ACCEPTED)
        into.accepted += accepted
        if accepted == len(group.events):
            return
        for index, outcome in zip(group.indexes, applied.outcomes, strict=True):
            if outcome == DUPLICATE:
                into.duplicates += 1
            elif outcome == JOURNALLED_ONLY:
                into.journalled_only.append(index)
            elif outcome != ACCEPTED:
                into.rejected.append(Rejection(index, EventError(_LIMITS[outcome])))

    def _finish(self, receipt: Receipt) -> None:
        self._counters["accepted"].inc(receipt.accepted)
        if receipt.duplicates:
            self._counters["duplicate"].inc(receipt.duplicates)
        if receipt.rejected:
            self._counters["rejected"].inc(len(receipt.rejected))
            receipt.rejected.sort(key=lambda rejection: rejection.position)
        if receipt.journalled_only:
            self._counters["journalled_only"].inc(len(receipt.journalled_only))
            receipt.accepted += len(receipt.journalled_only)
            receipt.journalled_only.sort()


def future_error(known: int) -> EventError:
    detail = f"{format_time(known)} is more than {FUTURE_MINUTES} minutes in the future"
    advice = "check the sender's clock and UTC offset"
    return EventError(f"{detail}: {advice}", f"a time is in the future: {advice}", detail)


def _leaves(event: Event) -> bool:
    """Return whether an event is a departure, which must not end scores early if dated ahead."""
    return isinstance(event, Discharge) or (isinstance(event, Movement) and not event.icu)
