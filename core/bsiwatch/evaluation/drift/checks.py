"""The checks that can raise an alarm. Each reduces a patient's hours in a window to one number."""

from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from bsiwatch.evaluation.drift.report import FEED_KINDS, DriftAlarmKind
from bsiwatch.evaluation.drift.statistics import FloatArray
from bsiwatch.evaluation.drift.units import PatientWindows, UnitHours
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.eligibility import SCORED, TOO_LITTLE_DATA
from bsiwatch.windows.builder import Integers

# A feed check scores each patient as having only results outside the usual range, no result, or a
# result within it. The first is so rare in a healthy feed that it counts for more than the second.
OUTLYING = -1.0
ABSENT = 0.0
PRESENT = 1.0
FEED_SCORES = (OUTLYING, ABSENT, PRESENT)
FEED_EDGES = [-0.25, 0.5]
# Fever is the first sign of infection, and half a degree, which a thermometer can be wrong by,
# matters. So temperature's values get about half of all the false pages to themselves.
_TEMPERATURE_Z_DISCOUNT = 0.8


class StrictModel(BaseModel):
    """A part of a stored baseline. It is immutable, and refuses unknown fields and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ExpectedRanges(StrictModel):
    """Each variable's usual range, and its companions, which hardly ever come without it."""

    ranges: dict[str, tuple[float, float]]
    companions: dict[str, list[str]]


class DriftCheck(NamedTuple):
    """A test of one kind of drift, which is repeated over a sliding window.

    It tests the last `window_hours` once in `interval_hours`, and counts the patients who were
    there for `min_hours`. An alarm needs a z of `min_z`, and a change beyond the baseline's own
    variation. For a feed check, that is at most `margin` times a poor day's share of patients. For
    the others, it is `margin` times as far from the mean as an unusual day. With
    `new_patients_only`, it counts only patients who came during the window and had a result for one
    of the variable's companions.
    """

    kind: DriftAlarmKind
    window_hours: int
    interval_hours: int
    min_hours: int
    min_z: float
    margin: float
    new_patients_only: bool = False

    @property
    def name(self) -> str:
        """The check's key in a stored baseline."""
        suffix = "/newcomers" if self.new_patients_only else ""
        return f"{self.kind}/{self.window_hours}{suffix}"

    @property
    def min_patients(self) -> int:
        return 3 if self.new_patients_only else 5

    @property
    def is_feed_check(self) -> bool:
        return self.kind in FEED_KINDS

    @property
    def slot_count(self) -> int:
        """The number of times of day with their own baseline: 24 for a window under a day."""
        return 24 if self.window_hours < 24 else 1

    def required_z(self, subjects: list[str]) -> FloatArray:
        discounted = (np.array(subjects) == "temperature") & (self.kind == "values")
        return np.where(discounted, self.min_z - _TEMPERATURE_Z_DISCOUNT, self.min_z)

    def window_ends(self, first_hour: int, last_hour: int) -> Integers:
        """Return each window's last hour. They are fixed on the clock, so all callers agree."""
        first_end = first_hour + -first_hour % self.interval_hours
        return np.arange(first_end, last_hour + 1, self.interval_hours)

    def subjects(self, rows: HourlyRows) -> tuple[str, ...]:
        """Return the variable of each column of `summarise`, or "" for the whole unit."""
        if self.kind in ("scores", "insufficient_data"):
            return ("",)
        if self.kind == "attributions" and not rows.attributions.shape[1]:
            return ()
        return rows.variables

    def summarise(
        self, unit: UnitHours, end_hours: Integers, expected: ExpectedRanges
    ) -> tuple[PatientWindows, FloatArray]:
        """Reduce each patient's hours in each window to one number per subject.

        The numbers are (patient window, subject), and NaN where the patient gives no evidence.
        """
        rows = unit.rows
        spans = unit.patient_windows(end_hours, self.window_hours, self.min_hours)
        if self.kind in ("vanished", "measurement_rate"):
            # Results cannot be counted in a window with more than an hour a day missing.
            complete = unit.missing_hours(end_hours, self.window_hours) <= self.window_hours // 24
            spans = spans.select(complete[spans.windows])
        scored = (rows.verdicts == SCORED)[:, None]
        match self.kind:
            case "values":
                return spans, spans.mean(rows.values, unit.is_new)
            case "measurement_rate":
                return spans, spans.total(unit.is_new) / (spans.stops - spans.starts)[:, None]
            case "scores":
                return spans, spans.mean(rows.risk[:, None], scored)
            case "attributions":
                return spans, spans.mean(rows.attributions, scored)
            case "insufficient_data":
                eligible = scored | (rows.verdicts == TOO_LITTLE_DATA)[:, None]
                return spans, spans.mean(scored, eligible)
            case "vanished" if self.new_patients_only:
                window_starts = end_hours[spans.windows] - self.window_hours + 1
                spans = spans.select(rows.hours[spans.starts] > window_starts)
                companions = [expected.companions.get(name, ()) for name in rows.variables]
                implies = np.array(
                    [[name in group for group in companions] for name in rows.variables]
                )
                has_result = spans.total(unit.is_new) > 0
                presence = np.where(has_result, PRESENT, ABSENT)
                return spans, np.where(has_result @ implies, presence, np.nan)
            case "vanished":
                ranges = [expected.ranges.get(name, (0, 0)) for name in rows.variables]
                low, high = np.array(ranges).T
                in_range = spans.total(unit.is_new & (rows.values >= low) & (rows.values <= high))
                otherwise = np.where(spans.total(unit.is_new) > 0, OUTLYING, ABSENT)
                return spans, np.where(in_range > 0, PRESENT, otherwise)


# The values of `min_z` allow about one false page a year over all variables and all windows.
# Shifts are judged over whole days, which cancels the rhythm of day and night. No count of results
# has a window of just one day, since two morning rounds of labs can be over 24 hours apart.
CHECKS = (
    DriftCheck("vanished", 4, 1, 3, 5.2, 0.5),
    DriftCheck("vanished", 12, 1, 6, 5.1, 0.5),
    DriftCheck("vanished", 22, 1, 10, 4.4, 0.5),
    DriftCheck("vanished", 23, 1, 1, 4.2, 0.5, new_patients_only=True),
    DriftCheck("vanished", 72, 6, 18, 4.5, 0.5),
    DriftCheck("vanished", 168, 12, 18, 4.5, 0.5),
    DriftCheck("insufficient_data", 2, 1, 2, 4.8, 0.75),
    DriftCheck("insufficient_data", 48, 6, 6, 4.8, 0.75),
    DriftCheck("values", 24, 2, 1, 4.8, 1.5),
    DriftCheck("values", 48, 2, 1, 4.7, 1.5),
    DriftCheck("values", 72, 2, 1, 4.6, 1.5),
    DriftCheck("measurement_rate", 72, 6, 12, 4.8, 2.0),
    DriftCheck("scores", 24, 2, 1, 4.8, 2.0),
    DriftCheck("scores", 72, 6, 1, 4.8, 2.0),
    DriftCheck("attributions", 72, 6, 1, 5.2, 2.0),
)
# These depend on the bundle, so they are compared only with a baseline of the same one.
MODEL_KINDS: tuple[DriftAlarmKind, ...] = ("scores", "attributions", "insufficient_data")


def pad_rows(rows: list[list[float]], width: int, fill_value: float) -> FloatArray:
    return np.array([row + [fill_value] * (width - len(row)) for row in rows])


def count_by_bin(
    patient_windows: PatientWindows,
    summaries: FloatArray,
    edges: list[list[float]],
    window_count: int,
) -> FloatArray:
    """Count patients by (window, column, bin). A column with fewer bins ends with empty ones."""
    columns = len(edges)
    bins = max(map(len, edges)) + 1
    bin_index = np.zeros(summaries.shape, np.int8)
    summaries = summaries.astype(np.float32)
    for edge in pad_rows(edges, bins - 1, np.inf).T.astype(np.float32):
        bin_index += summaries > edge
    cells = (patient_windows.windows[:, None] * columns + np.arange(columns)) * bins + bin_index
    counts = np.bincount(cells[~np.isnan(summaries)], minlength=window_count * columns * bins)
    return counts.reshape(window_count, columns, bins).astype(np.float64)
