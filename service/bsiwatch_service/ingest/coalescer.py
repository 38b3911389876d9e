"""Concurrent messages share one round trip to Redis and one pass through the graph.

Each round trip commits one batch and logs the scores of the batch before it. There is no timer: a
lone message starts at once, and those that arrive during a round trip form the next batch.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.patients import ACCEPTED, Message

MOST_WAITING = 4096
_EVENTS_PER_BATCH = 2000
_SMALLEST_SHARE = 8


class Applied(NamedTuple):
    outcomes: bytes
    score: Logged


_Waiting = tuple[Message, asyncio.Future[Applied]]


class Coalescer:
    def __init__(self, scorer: StateScorer) -> None:
        self._scorer = scorer
        self._waiting: deque[_Waiting] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, message: Message) -> asyncio.Future[Applied]:
        """Resolves once the events and their score are both durable."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Applied] = loop.create_future()
        if len(self._waiting) >= MOST_WAITING:
            future.set_exception(Unavailable("the service is overloaded; send the request again"))
            return future
        self._waiting.append((message, future))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        scored: list[_Waiting] = []
        applied: list[Applied] = []
        answered = 0
        while self._waiting or scored:
            # Callers are in three stages: committing, logging, and being answered. With a third in
            # each, the worker and Redis are busy at the same time.
            batch = self._take(-(-(len(self._waiting) + len(scored) + answered) // 3))
            try:
                applied = await self._turn(batch, scored, applied)
                answered, scored = len(scored), batch
            except Exception as error:
                self._fail(batch + scored, error)
                scored, applied = [], []

    def _take(self, share: int) -> list[_Waiting]:
        batch: list[_Waiting] = []
        events, most = 0, min(max(share, _SMALLEST_SHARE), BATCH_WINDOWS)
        while self._waiting and len(batch) < most and events < _EVENTS_PER_BATCH:
            batch.append(self._waiting.popleft())
            events += len(batch[-1][0].events)
        return batch

    async def _turn(
        self, batch: list[_Waiting], scored: list[_Waiting], applied: list[Applied]
    ) -> list[Applied]:
        """Log the last batch's scores and answer it, and commit and score this one."""
        new_scores = [
            (message.place, each.score)
            for (message, _), each in zip(scored, applied, strict=True)
            if ACCEPTED in each.outcomes
        ]
        committed = await self._scorer.exchange([message for message, _ in batch], new_scores)
        for (_, future), each in zip(scored, applied, strict=True):
            if not future.done():
                future.set_result(each)
        scores = self._scorer.score([snapshot for snapshot, _ in committed])
        return [
            Applied(outcomes, one) for (_, outcomes), one in zip(committed, scores, strict=True)
        ]

    def _fail(self, batch: list[_Waiting], error: Exception) -> None:
        if isinstance(error, Unavailable):  # those waiting would only fail later
            batch += self._waiting
            self._waiting.clear()
        for _, future in batch:
            if not future.done():
                future.set_exception(error)
