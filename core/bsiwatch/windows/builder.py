"""The one window builder: hourly means, carried forward for a bounded time, with their ages."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import CODES, MILLION, variable_code
from bsiwatch.clinical.charts import Records
from bsiwatch.clinical.stays import Stay

WINDOW_HOURS = 24
MAX_CARRY_HOURS = 72
DEMOGRAPHICS = ("age", "sex")
# A variable has this age in every hour if it has no value because the site never sends it.
UNKNOWN_AGE = np.inf
_SEX = {"female": 0.0, "male": 1.0, "unknown": np.nan}
_FRESH = np.array([np.nan, 0], np.float32)

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


class Windows(NamedTuple):
    """A batch of model inputs: two arrays of (window, variable, hour), ending at the current hour.

    `values` is in catalogue units, and NaN where nothing is recent enough. `ages` is the whole
    hours since each value was measured, and NaN where `values` is, or `UNKNOWN_AGE`. Age and sex
    come last.
    """

    values: Floats
    ages: Floats


def demographics(stay: Stay | None, at: int) -> tuple[float, float]:
    return (np.nan, np.nan) if stay is None else (stay.age_years(at), _SEX[stay.admission.sex])


def mean_of(sums: NDArray[np.number], counts: NDArray[np.number]) -> Floats:
    """Means in catalogue units from sums in millionths; NaN where there is no value."""
    divisors = counts * float(MILLION)
    divisors[divisors <= 0] = np.nan
    return np.asarray(sums / divisors, np.float32)


class WindowBuilder:
    """Builds model input windows from hourly cells.

    `carry_hours` names the measured variables in order, and how long each value lasts. An
    `unavailable` variable is unknown in each window that has no value of it.
    """

    def __init__(self, carry_hours: Mapping[str, int], unavailable: Collection[str] = ()) -> None:
        self.carry_hours = dict(carry_hours)
        self.unavailable = tuple(name for name in carry_hours if name in unavailable)
        self._unavailable = np.flatnonzero([name in unavailable for name in carry_hours])
        self.measured = tuple(carry_hours)
        self.variables = (*self.measured, *DEMOGRAPHICS)
        self.lookback_hours = WINDOW_HOURS + max(carry_hours.values())
        self._columns = np.full(CODES, -1, np.int32)
        self._columns[[variable_code(name) for name in self.measured]] = range(len(self.measured))
        self._carry = np.array(list(carry_hours.values()), np.int8)[:, None]
        self._steps = np.arange(1, self.lookback_hours + 1, dtype=np.int8)

    def columns(self, codes: NDArray[np.uint16]) -> NDArray[np.int32]:
        """Each code's position among the measured variables, or -1."""
        return self._columns.take(codes)

    def hourly_means(self, cells: Records, shares: Sequence[int], last_hours: Integers) -> Floats:
        """Hourly means, shaped (window, measured variable, lookback hour).

        `cells` has each window's cells in turn, and `shares` says how many each window has.
        """
        lookback = self.lookback_hours
        size = self.lookback_hours * len(self.measured)
        column = self.columns(cells["code"])
        step = cells["hour"] - (last_hours - lookback + 1).astype(np.uint16).repeat(shares)
        starts = np.arange(0, len(shares) * size, size).repeat(shares)
        # Cells outside every window are written to one spare element at the end, which is dropped.
        indexes = np.where(
            (step < lookback) & (column >= 0), starts + (column * lookback + step), -1
        )
        means = np.full(len(shares) * size + 1, np.nan, np.float32)
        means[indexes] = mean_of(cells["sum"], cells["count"])
        return means[:-1].reshape(len(shares), len(self.measured), lookback)

    def windows(self, means: Floats, people: Sequence[tuple[float, float]] | Floats) -> Windows:
        """Carry hourly means forward, and add each window's age and sex."""
        count, measured, lookback = means.shape
        stamps = (means == means).view(np.int8) * self._steps
        # This finds the step of each hour's latest value, counted from 1, or 0 if there is none.
        # With hours first, each maximum is over long rows, which is several times faster.
        by_hour = np.ascontiguousarray(stamps.reshape(-1, lookback).T)
        running = by_hour[-WINDOW_HOURS:]
        running[0] = by_hour[: lookback - WINDOW_HOURS + 1].max(axis=0)
        for shift in (1, 2, 4, 8, 16):
            running[shift:] = np.maximum(running[shift:], running[:-shift])
        latest = np.ascontiguousarray(running.T).reshape(count, measured, WINDOW_HOURS)
        ages = self._steps[-WINDOW_HOURS:] - latest
        starts = np.arange(-1, means.size - 1, lookback).reshape(count, measured, 1)
        fresh = _FRESH.take((ages <= self._carry).view(np.int8))

        shape = (count, len(self.variables), WINDOW_HOURS)
        result = Windows(np.empty(shape, np.float32), np.empty(shape, np.float32))
        # With no value yet, the age exceeds the longest carry, so the value is never fresh.
        np.add(means.take(starts + latest), fresh, out=result.values[:, :measured])
        np.add(ages, fresh, out=result.ages[:, :measured])
        result.values[:, measured:] = np.asarray(people, np.float32).reshape(count, 2, 1)
        result.ages[:, measured:] = result.values[:, measured:] * 0
        if self.unavailable:
            window, column = np.nonzero(np.isnan(result.ages[:, self._unavailable]).all(axis=2))
            result.ages[window, self._unavailable[column]] = UNKNOWN_AGE
        return result
