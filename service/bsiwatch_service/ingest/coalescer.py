"""Concurrent messages share one commit, one pass through the graph and one write of the scores.

There is no timer. A message that finds a lane free starts at once, and those that arrive while
every lane is busy form the next batch.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.store.codec import Logged
from bsiwatch_service.store.patients import ACCEPTED, Message, Patients

# While Redis commits one batch, the worker scores another.
LANES = 2
MOST_WAITING = 4096
_EVENTS_PER_BATCH = 2000


class Applied(NamedTuple):
    outcomes: bytes
    score: Logged


_Waiting = tuple[Message, asyncio.Future[Applied]]


class Coalescer:
    def __init__(self, patients: Patients, scorer: StateScorer) -> None:
        self._patients, self._scorer = patients, scorer
        self._waiting: deque[_Waiting] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._lanes = 0

    def submit(self, message: Message) -> asyncio.Future[Applied]:
        """Resolves once the events and their score are both durable."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Applied] = loop.create_future()
        if len(self._waiting) >= MOST_WAITING:
            future.set_exception(Unavailable("the service is overloaded; send the request again"))
            return future
        self._waiting.append((message, future))
        if self._lanes < LANES:
            self._lanes += 1
            task = loop.create_task(self._drain())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        return future

    async def _drain(self) -> None:
        try:
            while self._waiting:
                batch = self._take()
                try:
                    await self._apply(batch)
                except Exception as error:
                    if isinstance(error, Unavailable):  # those waiting would only fail later
                        batch += self._waiting
                        self._waiting.clear()
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
        finally:
            self._lanes -= 1

    def _take(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        events = 0
        while self._waiting and len(batch) < BATCH_WINDOWS and events < _EVENTS_PER_BATCH:
            batch.append(self._waiting.popleft())
            events += len(batch[-1][0].events)
        return batch

    async def _apply(self, batch: list[_Waiting]) -> None:
        committed = await self._patients.commit([message for message, _ in batch])
        scores = self._scorer.score([snapshot for snapshot, _ in committed])
        await self._scorer.log(
            [
                (snapshot.place, score)
                for (snapshot, outcomes), score in zip(committed, scores, strict=True)
                if ACCEPTED in outcomes
            ]
        )
        for (_, future), (_, outcomes), score in zip(batch, committed, scores, strict=True):
            if not future.done():
                future.set_result(Applied(outcomes, score))
