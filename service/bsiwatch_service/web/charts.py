"""The geometry of each chart. Positions are percentages, from the left and from the top."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bsiwatch.clinical.catalogue import Side, Variable
from bsiwatch.clinical.times import HOUR, parse_time
from bsiwatch.clinical.wording import Wording

_RISK_TICKS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_TICK_HOURS = (3, 6, 12, 24, 48, 96, 168)
_MAX_TICKS = 8
# A point is an instant, and the risk then or None if it was withheld.
Point = tuple[int, float | None]


class Frame(NamedTuple):
    """A chart's axes.

    Time runs from `start` to `end`. Risk is on a log scale, so that a doubling is one step.
    """

    start: int
    end: int
    low: float
    high: float

    @classmethod
    def around(cls, start: int, end: int, risks: Iterable[float]) -> "Frame":
        seen = list(risks)
        low = max((t for t in _RISK_TICKS if t <= min(seen) * 0.9), default=_RISK_TICKS[0])
        high = min((t for t in _RISK_TICKS if t >= max(seen) * 1.1), default=_RISK_TICKS[-1])
        return cls(start, max(end, start + HOUR), low, max(high, 3 * low))

    def x(self, instant: int) -> float:
        return round(100 * max(instant - self.start, 0) / (self.end - self.start), 2)

    def y(self, risk: float) -> float:
        clipped = min(max(risk, self.low), self.high)
        return round(100 * math.log(self.high / clipped) / math.log(self.high / self.low), 1)

    def line(self, points: Iterable[Point]) -> str:
        """Return an SVG path, broken wherever an hour has no risk.

        A lone point is drawn as a dot.
        """
        steps = []
        last = None
        for at, risk in points:
            if risk is not None:
                position = f"{self.x(at):g} {self.y(risk):g}"
                steps.append(f"L{position}" if last and at - last <= HOUR else f"M{position}h0")
            last = None if risk is None else at
        return "".join(steps)

    def gaps(self, points: Sequence[Point]) -> list[tuple[float, float]]:
        """Return the left edge and width of each stretch of hours that have no risk."""
        gaps = []
        covered = self.start
        for at in [*(at for at, risk in points if risk is not None), None]:
            until = self.end if at is None else at // HOUR * HOUR
            if until > covered + 1:
                gaps.append((self.x(covered), round(self.x(until) - self.x(covered), 2)))
            covered = at or covered
        return gaps

    def risk_ticks(self) -> list[tuple[float, str]]:
        return [(self.y(t), f"{100 * t:g}%") for t in _RISK_TICKS if self.low <= t <= self.high]

    def time_ticks(self, words: Wording) -> list[tuple[float, str]]:
        hours = (self.end - self.start) / HOUR
        step = next((tick for tick in _TICK_HOURS if hours / tick <= _MAX_TICKS), _TICK_HOURS[-1])
        midnight = words.local(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        batch = (midnight + timedelta(hours=n) for n in range(0, int(hours) + 48, step))
        placed = ((parse_time(moment), moment) for moment in batch)
        return [(self.x(at), _tick(moment)) for at, moment in placed if self.start < at < self.end]


def _tick(moment: datetime) -> str:
    return f"{moment:%H:%M}" if moment.hour else f"{moment.day} {moment:%b}"


class Trace(NamedTuple):
    """One variable's 24 hours. `line` joins neighbouring measured hours, which are also `dots`.

    `abnormal` has the dots outside the normal range, and `side` says where the last value is.
    """

    variable: str
    value: float
    age: int | None
    low: float
    high: float
    measured: int
    dots: str
    line: str
    carried: str
    abnormal: str
    side: Side | None


def trace(variable: Variable, values: Sequence[float], ages: Sequence[float]) -> Trace | None:
    """Return a variable's trace, or None if the window has no value at all."""
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return None
    low = min(known)
    high = max(known)
    # A change of under 5% must not fill the chart, as if it were a large one.
    span = max(high - low, abs(high) * 0.05, 1e-6)
    middle = (high + low) / 2
    dots = []
    line = []
    carried = []
    abnormal = []
    for hour, (value, age) in enumerate(zip(values, ages, strict=True)):
        y = f"{50 - 100 * (value - middle) / span:.0f}"
        x = 100 * hour / (len(values) - 1)
        if age == 0:
            dots.append(f"M{x:.1f} {y}h0")
            if variable.side_of(value):
                abnormal.append(dots[-1])
            line.append(f"{'L' if hour and ages[hour - 1] == 0 else 'M'}{x:.1f} {y}")
        elif age > 0:
            start = f"M{max(0, x - 100 / (len(values) - 1)):.1f} {y}"
            carried.append(f"{start if age == 1 or not hour else ''}H{x:.1f}")
    newest = None if math.isnan(ages[-1]) else int(ages[-1])
    paths = map("".join, (dots, line, carried, abnormal))
    side = variable.side_of(values[-1])
    return Trace._make((variable.name, values[-1], newest, low, high, len(dots), *paths, side))
