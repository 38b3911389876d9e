"""Altered copies of windows. Training penalises a network on them, and the check judges by them.

Each method alters every variable that it applies to, so a caller picks the ones that it needs.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.windows.builder import WINDOW_HOURS, Floats, WindowBuilder, Windows

_HOURS = np.arange(WINDOW_HOURS, dtype=np.float32)
_LAST_HOUR = WINDOW_HOURS - 1
_EXPIRING_SHARE = 0.2
_HOURS_BETWEEN_RESULTS = np.array([1, 2, 4, 6, 12, 24, 24, 96, 96, 96], np.float32)


class Worsening(NamedTuple):
    """Two copies of some windows with abnormal latest results, the second more abnormal.

    `extent` is how far apart their last values are, as a share of the way from the normal range to
    the end of the survivable one, for each (window, variable).
    """

    milder: Windows
    worse: Windows
    extent: Floats


class Variants:
    """A maker of altered copies of one model's windows.

    `directed` lists the columns that have a bad side, `vitals` the vital signs, and `ordered` the
    other tests that have a normal range.
    """

    def __init__(self, builder: WindowBuilder, catalogue: Catalogue) -> None:
        variables = [catalogue[name] for name in builder.measured]
        self.directed = np.flatnonzero([bool(variable.bad) for variable in variables])
        self.vitals = np.flatnonzero([variable.kind == "vital" for variable in variables])
        self.ordered = np.flatnonzero(
            [variable.kind != "vital" and variable.normal is not None for variable in variables]
        )
        self._carry_hours = np.array(list(builder.carry_hours.values()), np.float32)
        # Each of these is (variable, side), with the low side first.
        self._bad_sides = np.array(
            [["low" in variable.bad, "high" in variable.bad] for variable in variables]
        )
        self._normal = np.array(
            [variable.normal or (variable.low, variable.high) for variable in variables], np.float32
        )
        self._survivable = np.array([variable.survivable for variable in variables], np.float32)
        self._plausible = np.array(
            [(variable.low, variable.high) for variable in variables], np.float32
        )

    def worsened(
        self, windows: Windows, random: np.random.Generator, inside: float = 0.0
    ) -> Worsening:
        """Move the latest result, or several hours' results, away from normal by two amounts.

        `inside` lets the milder copy start within the normal range, by up to that share of it.
        """
        columns = self.directed
        shape = (len(windows.values), len(columns), 1)

        def uniform() -> Floats:
            return random.random(shape, np.float32)

        two_sided = self._bad_sides[columns].all(axis=1, keepdims=True)
        high = np.where(two_sided, uniform() < 0.5, self._bad_sides[columns, 1:])
        sign = np.where(high, np.float32(1), np.float32(-1))

        def outwards(limits: Floats) -> Floats:
            return np.asarray(sign * np.where(high, limits[columns, 1:], limits[columns, :1]))

        # Levels are multiplied by `sign`, so that larger is worse on either side of normal.
        edge = outwards(self._normal)
        reach = outwards(self._survivable) - edge
        limit = outwards(self._plausible)
        end = np.where(uniform() < 0.1, limit, edge + reach)
        width = np.diff(self._normal[columns])
        start = edge - inside * width * (uniform() < 0.3) * uniform()
        start += (start == edge) * (end - edge) * uniform() ** 2
        step = (end - start) * uniform() ** np.where(uniform() < 0.5, 1, 3)

        values, ages = self._with_recent_results(windows, columns, random)
        extra_hours = np.floor((uniform() < 0.6) * 36 * uniform() ** 2)
        measured_at = _HOURS - ages
        altered = measured_at >= measured_at[:, :, -1:] - extra_hours
        # Half keep the shape of the real trace, wherever that is already further out.
        near = np.where(uniform() < 0.5, start, np.fmax(start, sign * values))
        far = np.minimum(near + step, limit)
        shares = [np.clip((level[:, :, -1:] - edge) / reach, 0, 1) for level in (near, far)]
        extent = np.zeros(windows.values.shape[:2], np.float32)
        extent[:, columns] = (shares[1] - shares[0])[:, :, 0]
        milder, worse = (
            with_columns(windows, columns, Windows(np.where(altered, sign * level, values), ages))
            for level in (near, far)
        )
        return Worsening(milder, worse, extent)

    def normal(self, windows: Windows, random: np.random.Generator) -> Windows:
        """Give each ordered test normal results, at its real times where it has any.

        Some tests instead have their last result expire within the window.
        """
        columns = self.ordered
        shape = (len(windows.values), len(columns), 1)
        ages = self._with_recent_results(windows, columns, random).ages
        level, swing, phase, expiry_draw, last_draw = random.random((5, *shape), np.float32)
        last_hour = np.floor(last_draw * _LAST_HOUR)
        expiring = self._carry_hours[columns, None] + _HOURS - last_hour
        expiring[last_hour < _HOURS] = np.nan
        ages = np.where(expiry_draw < _EXPIRING_SHARE, expiring, ages)
        # A wave over the time of each result gives every result a value of its own.
        shares = (1.2 * level - 0.1 + swing**2 * np.sin(phase * 7 + 2 * (_HOURS - ages))).clip(0, 1)
        low, high = self._normal[columns].T[:, :, None]
        return with_columns(windows, columns, Windows(low + (high - low) * shares, ages))

    def not_ordered(self, windows: Windows) -> Windows:
        missing = np.full_like(windows.values[:, self.ordered], np.nan)
        return with_columns(windows, self.ordered, Windows(missing, missing))

    def charted_hourly(self, windows: Windows) -> Windows:
        """Keep each vital sign's values, but as if it had been measured in every hour."""
        values = windows.values[:, self.vitals]
        ages = windows.ages[:, self.vitals]
        fresh = np.where(np.isnan(values), ages, np.float32(0))
        return with_columns(windows, self.vitals, Windows(values, fresh))

    def _with_recent_results(
        self, windows: Windows, columns: NDArray[np.intp], random: np.random.Generator
    ) -> Windows:
        """Return only these columns, each with a value in its last hour.

        A column with no such value gets a synthetic run of normal results, as do a quarter of the
        others.
        """
        values = windows.values[:, columns]
        ages = windows.ages[:, columns]
        shape = (*values.shape[:2], 1)
        carry = self._carry_hours[columns, None]
        start_draw, replace_draw, level = random.random((3, *shape), np.float32)
        period = random.choice(_HOURS_BETWEEN_RESULTS, shape)
        # A test that is repeated less often than its result is carried gets a single result.
        period = np.where(period > carry, np.float32(1000), period)
        first_hour = _LAST_HOUR - np.floor(start_draw**3 * np.where(period > carry, carry + 1, 60))
        synthetic = (np.isnan(values[:, :, -1:]) | (replace_draw < 0.25)) & (first_hour <= _HOURS)
        elapsed = _HOURS - first_hour
        low, high = self._normal[columns].T[:, :, None]
        ages = np.where(np.isnan(values), np.float32(np.nan), ages)
        return Windows(
            np.where(synthetic, low + (high - low) * level, values),
            np.where(synthetic, elapsed - period * np.floor(elapsed / period), ages),
        )


def with_columns(windows: Windows, columns: NDArray[np.intp], replacement: Windows) -> Windows:
    """Return a copy of `windows` with these columns replaced. `replacement` has only those."""
    copy = Windows(windows.values.copy(), windows.ages.copy())
    copy.values[:, columns] = replacement.values
    copy.ages[:, columns] = replacement.ages
    return copy
