"""Windows for many hours of many stays, each from only what was known at its hour's end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bsiwatch.clinical.charts import CHANGE, Chart, Records
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR, end_of_hour
from bsiwatch.windows.builder import (
    Floats,
    Integers,
    WindowBuilder,
    Windows,
    demographics,
    mean_of,
)


class Span(NamedTuple):
    """Consecutive clock hours of one stay."""

    chart: Chart
    stay: Stay
    hours: range


def spread(starts: Integers, lengths: Integers) -> tuple[Integers, Integers]:
    """Expand ranges: every number in them, and which range each number came from."""
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return np.arange(len(owner)) + (starts - (np.cumsum(lengths) - lengths))[owner], owner


class Timeline:
    """The windows of many spans, built on demand, with a row for each hour of each span.

    The spans lie end to end on one strip of final hourly means, each after its own lookback, so
    memory grows with hours and not with windows. Where a mean was different or absent when a row's
    hour ended, a patch holds what was known then.
    """

    def __init__(self, builder: WindowBuilder, spans: Sequence[Span]) -> None:
        self.spans = spans
        self._builder = builder
        lead = builder.lookback_hours - 1
        firsts = np.array([span.hours.start for span in spans], np.int64)
        lengths = np.array([len(span.hours) for span in spans], np.int64)
        self.hours, self.span_of = spread(firsts, lengths)
        admitted = np.array([span.stay.in_care_since() // HOUR for span in spans], np.int64)
        self.icu_hours = self.hours - admitted[self.span_of] + 1
        self.people = _demographics_by_row(spans, lengths)

        ends = np.cumsum(lengths + lead)
        # Adding a span's shift to one of its clock hours gives that hour's position on the strip.
        shifts = ends - lengths - firsts
        self._positions = self.hours + shifts[self.span_of]
        changes = np.concatenate([np.empty(0, CHANGE), *(span.chart.changes for span in spans)])
        owner = np.repeat(np.arange(len(spans)), [len(span.chart.changes) for span in spans])
        strip = self._build_strip(
            changes, shifts[owner], (ends - lengths - lead)[owner], ends[owner]
        )
        self._lookbacks = sliding_window_view(strip, lead + 1, axis=1).transpose(1, 0, 2)

    def __len__(self) -> int:
        return len(self.hours)

    def windows(self, rows: Integers) -> Windows:
        positions = self._positions[rows]
        means = np.ascontiguousarray(self._lookbacks[positions - self._builder.lookback_hours + 1])
        first = np.searchsorted(self._patch_positions, positions)
        patch, window = spread(
            first, np.searchsorted(self._patch_positions, positions, "right") - first
        )
        means[window, self._patch_columns[patch], self._patch_steps[patch]] = self._patches[patch]
        return self._builder.windows(means, self.people[rows])

    def _build_strip(
        self, changes: Records, shifts: Integers, starts: Integers, ends: Integers
    ) -> Floats:
        lookback = self._builder.lookback_hours
        length = int(self._positions.max(initial=lookback - 1)) + 1
        column = self._builder.columns(changes["code"]).astype(np.int64)
        position = changes["hour"] + shifts
        known = np.maximum(changes["known"] // HOUR + shifts, position)
        wanted = (column >= 0) & (position >= starts) & (known < np.minimum(ends, length))
        cell = (column * length + position)[wanted]
        delay = (known - position)[wanted]
        # A change that comes after its hour has left every lookback can affect no window.
        keep = np.flatnonzero(delay < lookback)
        keep = keep[np.argsort(cell[keep] * lookback + delay[keep], kind="stable")]
        cell = cell[keep]
        delay = delay[keep]
        changes = changes[np.flatnonzero(wanted)[keep]]

        opens = np.diff(cell, prepend=-1) != 0
        closes = np.diff(cell, append=-1) != 0
        means = mean_of(
            _running_totals(changes["sum"], opens), _running_totals(changes["count"], opens)
        )
        strip = np.full((len(self._builder.measured), length), np.nan, np.float32)
        strip.put(cell[closes], means[closes])

        # Until each change was known, its cell held the previous mean, which at first is NaN.
        since = np.where(opens, 0, np.roll(delay, 1))
        lag, change = spread(since, delay - since)
        positions = cell[change] % length + lag
        order = np.argsort(positions, kind="stable")
        lag = lag[order]
        change = change[order]
        self._patch_positions = positions[order]
        self._patch_columns = cell[change] // length
        self._patch_steps = lookback - 1 - lag
        self._patches = np.where(opens[change], np.float32(np.nan), means[change - 1])
        return strip


def _running_totals(amounts: NDArray[np.float64], opens: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Running totals that restart wherever `opens` is set. Integer sums keep them exact."""
    integers = amounts.astype(np.int64)
    totals = np.cumsum(integers)
    before = (totals - integers)[opens]
    return np.asarray(totals - before[np.cumsum(opens) - 1], np.float64)


def _demographics_by_row(spans: Sequence[Span], lengths: Integers) -> Floats:
    firsts = [demographics(span.stay, end_of_hour(span.hours.start)) for span in spans]
    people = np.repeat(np.array(firsts, np.float32).reshape(-1, 2), lengths, axis=0)
    for span, (age, _), end in zip(spans, firsts, np.cumsum(lengths), strict=True):
        if span.hours and span.stay.age_years(end_of_hour(span.hours[-1])) != age:
            ages = [span.stay.age_years(end_of_hour(hour)) for hour in span.hours]
            people[end - len(ages) : end, 0] = ages
    return people
