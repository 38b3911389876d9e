"""Concurrent messages share one round trip to Redis and one pass through the graph.

There is no timer: a lone message starts at once, and those that arrive during a round trip form
the next batch. A batch's scores are logged by a later round trip, after its callers are answered.
If that never happens, the commit has marked the patients, and the background loop scores them.
"""

import asyncio
from collections import deque
from contextvars import Context
from dataclasses import dataclass

from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.patients.repository import ACCEPTED, PatientEvents, PatientSnapshot
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.codec import StoredScore
from bsiwatch_service.store.keys import PatientKeys

MAX_WAITING = 4096
_EVENTS_PER_BATCH = 2000
_MIN_BATCH_SIZE = 8


@dataclass(slots=True)
class Applied:
    """The result of committing one message. `patient_keys` is the survivor's after a merge."""

    patient_keys: PatientKeys
    outcomes: bytes
    score: StoredScore | None


# Each holds a message, its caller's future, and whether the caller waits for the score.
_Waiting = tuple[PatientEvents, asyncio.Future[Applied], bool]


class Coalescer:
    """Commits and scores concurrent messages in batches."""

    def __init__(self, scorer: PatientScorer) -> None:
        self._scorer = scorer
        self._waiting: deque[_Waiting] = deque()
        self._unlogged: list[tuple[PatientKeys, StoredScore]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, message: PatientEvents, scored: bool = True) -> asyncio.Future[Applied]:
        """Queue a message. The future resolves once it is durable and, if `scored`, scored."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Applied] = loop.create_future()
        if len(self._waiting) >= MAX_WAITING:
            future.set_exception(Unavailable("the service is overloaded; send the request again"))
            return future
        self._waiting.append((message, future, scored))
        if self._task is None or self._task.done():
            # The task serves many requests, so it must not inherit this one's context.
            self._task = loop.create_task(self._drain(), context=Context())
        return future

    def overloaded(self) -> bool:
        """Return whether to refuse new requests, early enough that those admitted can finish."""
        return len(self._waiting) >= MAX_WAITING // 2

    async def finish(self) -> None:
        if self._task is not None:
            await self._task

    async def _drain(self) -> None:
        batch: list[_Waiting] = []
        committed: list[tuple[PatientSnapshot, bytes]] = []
        while self._waiting or batch or self._unlogged:
            # With half the callers in each batch, Redis commits one while the other is scored.
            following = self._take((len(self._waiting) + len(batch) + 1) // 2)
            if _acknowledge(batch, committed):
                await asyncio.sleep(0)  # This lets those answers leave before the graph runs.
            if not following:
                self._answer(batch, committed)
                batch = []
            scores = self._unlogged
            self._unlogged = []
            messages = [message for message, _, _ in following]
            trip = asyncio.create_task(self._scorer.exchange(messages, scores))
            if batch:
                await asyncio.sleep(0)  # This lets the round trip start first.
                self._answer(batch, committed)
            try:
                batch = following
                committed = await trip
            except Exception as error:
                self._fail(following, error)
                batch = []

    def _take(self, target: int) -> list[_Waiting]:
        batch: list[_Waiting] = []
        events = 0
        limit = min(max(target, _MIN_BATCH_SIZE), BATCH_WINDOWS)
        while self._waiting and len(batch) < limit and events < _EVENTS_PER_BATCH:
            batch.append(self._waiting.popleft())
            events += len(batch[-1][0].events)
        return batch

    def _answer(
        self, batch: list[_Waiting], committed: list[tuple[PatientSnapshot, bytes]]
    ) -> None:
        if not batch:
            return
        try:
            scores = self._scorer.score([snapshot for snapshot, _ in committed])
        except Exception as error:
            self._fail(batch, error)
            return
        for (_, future, _), (snapshot, outcomes), score in zip(
            batch, committed, scores, strict=True
        ):
            if ACCEPTED in outcomes:
                self._unlogged.append((snapshot.patient_keys, score))
            if not future.done():
                future.set_result(Applied(snapshot.patient_keys, outcomes, score))

    def _fail(self, batch: list[_Waiting], error: Exception) -> None:
        if isinstance(error, Unavailable):  # Those waiting would only fail later.
            batch += self._waiting
            self._waiting.clear()
        for _, future, _ in batch:
            if not future.done():
                future.set_exception(error)


def _acknowledge(batch: list[_Waiting], committed: list[tuple[PatientSnapshot, bytes]]) -> bool:
    """Answer the callers who do not wait for a score, and return whether there were any."""
    answered = False
    for (_, future, scored), (snapshot, outcomes) in zip(batch, committed, strict=False):
        if not (scored or future.done()):
            future.set_result(Applied(snapshot.patient_keys, outcomes, None))
            answered = True
    return answered
