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
    """Each patient's rows in each sliding window, with an entry for each such pair.

    `windows` indexes the windows' end hours. `starts` and `stops` give the range of the rows.
    """

    windows: Integers
    starts: Integers
    stops: Integers

    def select(self, mask: Mask) -> "PatientWindows":
        return PatientWindows(self.windows[mask], self.starts[mask], self.stops[mask])

    def total(self, columns: NDArray[Any]) -> FloatArray:
        """Sum (row, column) values into (patient window, column)."""
        cumulative = np.zeros((len(columns) + 1, columns.shape[1]))
        cumulative[1:] = columns
        cumulative.cumsum(axis=0, out=cumulative)
        return np.asarray(cumulative[self.stops] - cumulative[self.starts])

    def mean(self, columns: NDArray[Any], counted: Mask) -> FloatArray:
        """Return the mean of the `counted` cells, or NaN where there are none."""
        with np.errstate(invalid="ignore"):
            return self.total(np.where(counted, columns, 0)) / self.total(counted)


@dataclass(frozen=True)
class UnitHours:
    """The hourly rows of one unit.

    `is_new` is (row, variable), and marks a result that became known in that hour.
    """

    rows: HourlyRows
    is_new: Mask

    @classmethod
    def from_rows(cls, rows: HourlyRows) -> "UnitHours":
        """Mark as new each result that was measured later than that in the patient's previous row.

        A lab takes an hour or more, so a new result's age is seldom 0. In a patient's first row
        there is nothing to compare with, and only an age of 0 counts.
        """
        ages = rows.data_ages
        same_patient = np.diff(rows.patients, prepend=-1) == 0
        carried_ages = np.roll(ages, 1, axis=0) + np.diff(rows.hours, prepend=0)[:, None]
        is_new = (ages < np.where(same_patient[:, None], carried_ages, 1)) & (ages != NO_VALUE)
        return cls(rows, is_new)

    def __getitem__(self, rows: Mask | Integers) -> "UnitHours":
        return UnitHours(self.rows[rows], self.is_new[rows])

    def between(self, first_hour: int, last_hour: int) -> "UnitHours":
        return self[(self.rows.hours >= first_hour) & (self.rows.hours <= last_hour)]

    def count_patients(self) -> int:
        return len(np.unique(self.rows.patients))

    def missing_hours(self, end_hours: Integers, window_hours: int) -> Integers:
        """Count each window's hours in which nobody was scored, as when the service was down."""
        at_start, at_end = np.searchsorted(
            np.unique(self.rows.hours), [end_hours - window_hours, end_hours], "right"
        )
        return np.asarray(window_hours - (at_end - at_start))

    def patient_windows(
        self, end_hours: Integers, window_hours: int, min_hours: int
    ) -> PatientWindows:
        """Find each patient with at least `min_hours` in each window. `end_hours` is sorted."""
        hours = self.rows.hours
        _, first_rows, patient_index = np.unique(
            self.rows.patients, return_index=True, return_inverse=True
        )
        last_rows = first_rows + np.bincount(patient_index) - 1
        first_window = np.searchsorted(end_hours, hours[first_rows])
        stop_window = np.searchsorted(end_hours, hours[last_rows] + window_hours)
        windows, patients = spread(first_window, stop_window - first_window)
        # Patient and hour are packed into one sorted key, so that one search finds every range.
        keys = (patient_index << 32) + hours
        end_keys = (patients << 32) + end_hours[windows]
        starts, stops = np.searchsorted(keys, [end_keys - window_hours, end_keys], "right")
        return PatientWindows(windows, starts, stops).select(stops - starts >= min_hours)


def by_unit(rows: HourlyRows) -> Iterator[tuple[str, UnitHours]]:
    """Yield the units in order of name. A result is new only once, even if the patient moves."""
    all_units = UnitHours.from_rows(rows)
    rows_by_unit: dict[str, list[int]] = {}
    for row, location in enumerate(rows.locations.tolist()):
        rows_by_unit.setdefault(location, []).append(row)
    for name in sorted(rows_by_unit):
        yield name, all_units[np.array(rows_by_unit[name])]
