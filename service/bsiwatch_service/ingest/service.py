"""From the events of one request to its receipt."""

import asyncio
import math
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from bsiwatch.clinical.events import (
    UNDATED,
    Event,
    Observation,
    Patient,
    known_at,
    parse_event,
)
from bsiwatch.clinical.times import HOUR, MINUTE, SECOND
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.errors import EventError
from bsiwatch_service.alerts.evaluator import AlertEvaluator
from bsiwatch_service.ingest.coalescer import Applied, Coalescer
from bsiwatch_service.ingest.commit_plan import FUTURE_MINUTES, CommitPlan, PatientGroup, Rejection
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

_PATIENT_BATCH_SIZE = 128  # This lets a large request take turns with small ones.
_ABANDONED_AFTER = 10 * SECOND
_LIMITS = {
    TOO_MANY_VERSIONS: f"this observation already has {MAX_VERSIONS} versions",
    TOO_MANY_STAYS: "this patient has too many admissions and discharges",
}


@dataclass(slots=True)
class Receipt:
    """What became of a request's events. `EventsReceipt` describes the fields."""

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    journalled_only: list[int]
    scores: list[dict[str, Any]]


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
        now = since = received_at = wall_time()
        plan = self._plan(events, now)
        receipt = Receipt(0, 0, plan.rejected, [], [])
        replaying = bool(self._clock.follows_events and (plan.groups or plan.changes))
        if replaying:
            known = [known_at(event) for event in plan.patient_events() if event.time != UNDATED]
            before = await self._clock.now()
            since = min(known, default=UNDATED) if before is None else before
            now = max([since, *known])
            replaying = bool(known)

        def submit(group: PatientGroup, scored: bool) -> asyncio.Future[Applied]:
            # A sender's clock may run a little fast. Its values must still count at once.
            at = max(now, group.newest)
            message = PatientEvents(group.patient, group.events, at, since, received_at, mode)
            return self.coalescer.submit(message, scored)

        for position, change, earlier in plan.changes:
            for group in earlier:
                self._add_to_receipt(group, await submit(group, False), receipt)
            try:
                is_new = await self._merger.apply(change, since)
            except EventError as error:
                receipt.rejected.append(Rejection(position, error))
            else:
                receipt.accepted += is_new
                receipt.duplicates += not is_new
        groups = [group for group in plan.groups.values() if scored or group.events]
        for start in range(0, len(groups), _PATIENT_BATCH_SIZE):
            batch = groups[start : start + _PATIENT_BATCH_SIZE]
            futures = [submit(group, scored) for group in batch]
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
        plan = self._plan(events, wall_time())
        if plan.rejected:
            self._counters["rejected"].inc(len(events))
            return Receipt(0, 0, plan.rejected, [], [])
        if len(plan.groups) < 2 and not plan.changes_identity:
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

    async def observations_of(
        self, patients: Iterable[Patient]
    ) -> dict[Patient, list[Observation]]:
        """Return every stored version of these patients' observations."""
        stored = {}
        for patient in patients:
            patient_keys = keys.PatientKeys(self._patients.known_survivor(patient))
            groups = await self._patients.versions(patient_keys)
            stored[patient] = [version for versions in groups for version in versions]
        return stored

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

    def _plan(self, events: Sequence[Event | EventError], now: int) -> CommitPlan:
        latest = math.inf if self._clock.follows_events else now + FUTURE_MINUTES * MINUTE
        return CommitPlan(events, latest, self._patients.known_survivor)

    def _add_to_receipt(self, group: PatientGroup, applied: Applied, into: Receipt) -> None:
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
