"""One unit's hours, and each patient's part of a window over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.drift.statistics import FloatArray
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.results import NO_VALUE
from bsiwatch.windows.builder import Integers
from bsiwatch.windows.timeline import spread

Mask = NDArray[np.bool_]


class PatientWindows(NamedTuple):
    """A patient in a window: which look the window ends at, and the range of the patient's rows."""

    windows: Integers
    starts: Integers
    stops: Integers

    def total(self, columns: NDArray[Any]) -> FloatArray:
        """(row, column) to (presence, column)."""
        cumulative = np.zeros((len(columns) + 1, columns.shape[1]))
        cumulative[1:] = columns
        cumulative.cumsum(axis=0, out=cumulative)
        return np.asarray(cumulative[self.stops] - cumulative[self.starts])

    def mean(self, columns: NDArray[Any], counted: Mask) -> FloatArray:
        """Of the counted cells, and NaN where there are none."""
        with np.errstate(invalid="ignore"):
            return self.total(np.where(counted, columns, 0)) / self.total(counted)


@dataclass(frozen=True)
class UnitHours:
    """`is_new` is (row, variable): whether a new result became known in that hour."""

    rows: HourlyRows
    is_new: Mask

    @classmethod
    def from_rows(cls, rows: HourlyRows) -> "UnitHours":
        """A result is new when it was measured later than the one in the patient's row before.

        A lab takes an hour or more, so its age is seldom 0. With no row before, only that will do.
        """
        ages = rows.data_ages
        follows = np.diff(rows.patients, prepend=-1) == 0
        aged = np.roll(ages, 1, axis=0) + np.diff(rows.hours, prepend=0)[:, None]
        return cls(rows, (ages < np.where(follows[:, None], aged, 1)) & (ages != NO_VALUE))

    def __getitem__(self, rows: Mask | Integers) -> "UnitHours":
        return UnitHours(self.rows[rows], self.is_new[rows])

    def between(self, first_hour: int, last_hour: int) -> "UnitHours":
        return self[(self.rows.hours >= first_hour) & (self.rows.hours <= last_hour)]

    def count_patients(self) -> int:
        return len(np.unique(self.rows.patients))

    def missing_hours(self, end_hours: Integers, window_hours: int) -> Integers:
        """For each window, the hours in which nobody was scored, as when the service was down."""
        at_start, at_end = np.searchsorted(
            np.unique(self.rows.hours), [end_hours - window_hours, end_hours], "right"
        )
        return np.asarray(window_hours - (at_end - at_start))

    def patient_windows(
        self, end_hours: Integers, window_hours: int, min_hours: int
    ) -> PatientWindows:
        """`end_hours` are the last hours of the windows, in order."""
        hours = self.rows.hours
        _, first_rows, patient_index = np.unique(
            self.rows.patients, return_index=True, return_inverse=True
        )
        last_rows = first_rows + np.bincount(patient_index) - 1
        first_window = np.searchsorted(end_hours, hours[first_rows])
        window, patient = spread(
            first_window, np.searchsorted(end_hours, hours[last_rows] + window_hours) - first_window
        )
        keys = (patient_index << 32) + hours
        ends = (patient << 32) + end_hours[window]
        starts, stops = np.searchsorted(keys, [ends - window_hours, ends], "right")
        long_enough = stops - starts >= min_hours
        return PatientWindows(window[long_enough], starts[long_enough], stops[long_enough])


def by_unit(rows: HourlyRows) -> Iterator[tuple[str, UnitHours]]:
    """In order of name. A result is new only once, even if the patient then moves."""
    all_units = UnitHours.from_rows(rows)
    rows_by_unit = dict[str, list[int]]()
    for row, location in enumerate(rows.locations.tolist()):
        rows_by_unit.setdefault(location, []).append(row)
    for name in sorted(rows_by_unit):
        yield name, all_units[np.array(rows_by_unit[name])]
