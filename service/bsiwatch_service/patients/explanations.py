"""Estimating attributions in a process of its own, since shap is slow to run and large to load."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
from numpy.typing import NDArray

from bsiwatch.errors import BsiwatchError
from bsiwatch.processes import start_helper
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.estimates import estimate_attributions
from bsiwatch.windows.builder import Windows
from bsiwatch_service.errors import NotInstalled, Unavailable

MAX_WAITING = 8


class AttributionEstimator:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._waiting = 0

    async def estimate(self, bundle: Bundle, windows: Windows) -> tuple[float, NDArray[np.float64]]:
        if self._waiting >= MAX_WAITING:
            raise Unavailable("too many explanations are waiting; send the request again")
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_helper)
        self._waiting += 1
        try:
            return await asyncio.wrap_future(
                self._pool.submit(estimate_attributions, bundle, windows)
            )
        except BrokenProcessPool:
            self.close()
            raise Unavailable("the explaining process died; send the request again") from None
        except BsiwatchError as error:
            raise NotInstalled(str(error)) from None
        finally:
            self._waiting -= 1

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._pool = None
