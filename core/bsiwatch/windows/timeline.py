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
    """A row for each hour of each span, in order. Memory grows with hours, not with windows.

    The spans lie end to end on one strip of final hourly means, each after its own lookback. Where
    a mean was different or absent when a row's hour ended, a patch holds what was known then.
    """

    def __init__(self, builder: WindowBuilder, spans: Sequence[Span]) -> None:
        self.spans = spans
        self._builder = builder
        lead = builder.lookback_hours - 1
        firsts = np.array([span.hours.start for span in spans], np.int64)
        lengths = np.array([len(span.hours) for span in spans], np.int64)
        self.hours, self.span_of = spread(firsts, lengths)
        admitted = np.array([span.stay.admission.time // HOUR for span in spans], np.int64)
        self.icu_hours = self.hours - admitted[self.span_of] + 1
        self.people = _people(spans, lengths)

        ends = np.cumsum(lengths + lead)
        shifts = ends - lengths - firsts  # from a span's clock hours to places on the strip
        self._places = self.hours + shifts[self.span_of]
        changes = np.concatenate([np.empty(0, CHANGE), *(span.chart.changes for span in spans)])
        owner = np.repeat(np.arange(len(spans)), [len(span.chart.changes) for span in spans])
        strip = self._lay(changes, shifts[owner], (ends - lengths - lead)[owner], ends[owner])
        self._lookbacks = sliding_window_view(strip, lead + 1, axis=1).transpose(1, 0, 2)

    def __len__(self) -> int:
        return len(self.hours)

    def windows(self, rows: Integers) -> Windows:
        places = self._places[rows]
        means = np.ascontiguousarray(self._lookbacks[places - self._builder.lookback_hours + 1])
        first = np.searchsorted(self._patch_places, places)
        patch, window = spread(first, np.searchsorted(self._patch_places, places, "right") - first)
        means[window, self._patch_columns[patch], self._patch_steps[patch]] = self._patches[patch]
        return self._builder.windows(means, self.people[rows])

    def _lay(self, changes: Records, shifts: Integers, starts: Integers, ends: Integers) -> Floats:
        lookback = self._builder.lookback_hours
        length = int(self._places.max(initial=lookback - 1)) + 1
        column = self._builder.columns(changes["code"]).astype(np.int64)
        place = changes["hour"] + shifts
        known = np.maximum(changes["known"] // HOUR + shifts, place)
        wanted = (column >= 0) & (place >= starts) & (known < np.minimum(ends, length))
        cell = (column * length + place)[wanted]
        delay = (known - place)[wanted]
        # A change that comes after its hour has left every lookback can affect no window.
        keep = np.flatnonzero(delay < lookback)
        keep = keep[np.argsort(cell[keep] * lookback + delay[keep], kind="stable")]
        cell = cell[keep]
        delay = delay[keep]
        changes = changes[np.flatnonzero(wanted)[keep]]

        opens = np.diff(cell, prepend=-1) != 0
        closes = np.diff(cell, append=-1) != 0
        means = mean_of(_running(changes["sum"], opens), _running(changes["count"], opens))
        strip = np.full((len(self._builder.measured), length), np.nan, np.float32)
        strip.put(cell[closes], means[closes])

        # Until each change was known, its cell held the mean before it: at first, nothing.
        since = np.where(opens, 0, np.roll(delay, 1))
        lag, change = spread(since, delay - since)
        places = cell[change] % length + lag
        order = np.argsort(places, kind="stable")
        lag = lag[order]
        change = change[order]
        self._patch_places = places[order]
        self._patch_columns = cell[change] // length
        self._patch_steps = lookback - 1 - lag
        self._patches = np.where(opens[change], np.float32(np.nan), means[change - 1])
        return strip


def _running(amounts: NDArray[np.float64], opens: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Running totals that restart wherever `opens` is set. In integers, so they are exact."""
    whole = amounts.astype(np.int64)
    totals = np.cumsum(whole)
    before = (totals - whole)[opens]
    return np.asarray(totals - before[np.cumsum(opens) - 1], np.float64)


def _people(spans: Sequence[Span], lengths: Integers) -> Floats:
    firsts = [demographics(span.stay, end_of_hour(span.hours.start)) for span in spans]
    people = np.repeat(np.array(firsts, np.float32).reshape(-1, 2), lengths, axis=0)
    for span, (age, _), end in zip(spans, firsts, np.cumsum(lengths), strict=True):
        if span.hours and span.stay.age_years(end_of_hour(span.hours[-1])) != age:
            ages = [span.stay.age_years(end_of_hour(hour)) for hour in span.hours]
            people[end - len(ages) : end, 0] = ages
    return people
