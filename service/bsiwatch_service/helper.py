"""Running slow work, or work that needs a large library, outside a worker's process."""

import asyncio
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from bsiwatch.processes import init_child_process
from bsiwatch_service.errors import Unavailable

MAX_WAITING = 8
Result = TypeVar("Result")


class HelperProcess:
    """A child process that starts on first use and runs one call at a time.

    `purpose` is what its calls are for, in the plural, as errors name them.
    """

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self._pool: ProcessPoolExecutor | None = None
        self._waiting = 0

    async def run(self, call: Callable[[], Result]) -> Result:
        """Return the result of `call`, which must be picklable."""
        if self._waiting >= MAX_WAITING:
            raise Unavailable(f"too many {self._purpose} are waiting; send the request again")
        if self._pool is None:
            self._pool = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), init_child_process
            )
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(call))
        except BrokenProcessPool:
            self.close()
            raise Unavailable(
                f"the process for {self._purpose} died; send the request again"
            ) from None
        finally:
            self._waiting -= 1

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._pool = None
