"""One computation for all who ask within a moment of each other."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class SharedResult(Generic[Value]):
    """A result that is computed once for all callers, and cached for `seconds`.

    That time runs from when its work began. A failure is never cached.
    """

    def __init__(self, work: Callable[[], Coroutine[Any, Any, Value]], seconds: float) -> None:
        self._work = work
        self.seconds = seconds
        self.began = -math.inf
        self._task: asyncio.Task[Value] | None = None

    async def get(self) -> Value:
        task = self._task
        now = time.monotonic()
        if task is None or (task.done() and (task.exception() or now > self.began + self.seconds)):
            task = self._task = asyncio.create_task(self._work())
            self.began = now
        # One viewer who leaves must not cancel the work for the rest.
        return await asyncio.shield(task)
