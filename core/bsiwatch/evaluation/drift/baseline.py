"""A site baseline: what is usual in each unit, as aggregates that name no patient."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np
from pydantic import ValidationError
from scipy.special import ndtr

from bsiwatch.clinical.events import describe
from bsiwatch.clinical.times import end_of_hour, format_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.evaluation.drift.checks import (
    CHECKS,
    FEED_EDGES,
    FEED_SCORES,
    PRESENT,
    DriftCheck,
    ExpectedRanges,
    StrictModel,
    count_by_bin,
)
from bsiwatch.evaluation.drift.histograms import build_reference
from bsiwatch.evaluation.drift.report import AlarmKey, BaselineSummary
from bsiwatch.evaluation.drift.statistics import (
    FloatArray,
    bin_edges,
    normal_scores,
    rounded,
    tolerance,
)
from bsiwatch.evaluation.drift.units import UnitHours, by_unit
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.manifest import DriftReference
from bsiwatch.windows.builder import Integers

_MIN_DAYS = 7
_MIN_PATIENTS = 30
_EDGE_QUANTILES = ndtr(np.linspace(-2, 2, 13))
# A round of labs may come this much earlier or later than in the baseline.
_GRACE_HOURS = 2


class DriftError(BsiwatchError):
    """A baseline cannot be frozen or read."""


class BaselineStat(StrictModel):
    """The baseline distribution of one check's result for one subject.

    `shares`, `low` and `high` have an entry for each of the check's slots. `patients` is the
    effective sample size behind `shares`, since a long stay is in many windows. `low` and `high`
    are the patients' mean score on an unusually low and an unusually high day.
    """

    patients: float
    edges: list[float]
    shares: list[list[float]]
    low: list[float]
    high: list[float]


class BaselineStats(ExpectedRanges):
    """The statistics that one unit's checks compare against.

    `checks` is keyed by check name and then by subject. `extra_z` is added to every check's
    `min_z`.
    """

    checks: dict[str, dict[str, BaselineStat]]
    extra_z: float = 0.0


class UnitBaseline(StrictModel):
    """One unit's baseline: histograms for effect sizes, and statistics for alarms."""

    patients: int
    histograms: DriftReference
    norms: BaselineStats


class Baseline(StrictModel):
    """A site's stored drift baseline.

    `first_hour` and `last_hour` are clock hours since 1970, and both are included.
    """

    format_version: Literal[1] = 1
    model: str
    first_hour: int
    last_hour: int
    units: dict[str, UnitBaseline]

    def summary(self) -> BaselineSummary:
        return BaselineSummary(
            model=self.model,
            first_hour=format_time(end_of_hour(self.first_hour)),
            last_hour=format_time(end_of_hour(self.last_hour)),
            patients={name: unit.patients for name, unit in self.units.items()},
        )


def read_baseline(stored: str | bytes) -> Baseline:
    try:
        return Baseline.model_validate_json(stored)
    except ValidationError as error:
        raise DriftError(
            f"this release cannot read the drift baseline, so freeze another: {describe(error)}"
        ) from None


def freeze_baseline(rows: HourlyRows) -> Baseline:
    """Build a baseline from these hours, without units that have under 7 days or 30 patients."""
    units = {}
    sizes = [(0, 0)]
    for name, unit in by_unit(rows):
        patients = unit.count_patients()
        days = len(np.unique(unit.rows.hours)) // 24
        sizes.append((patients, days))
        if patients >= _MIN_PATIENTS and days >= _MIN_DAYS:
            units[name] = UnitBaseline(
                patients=patients,
                histograms=build_reference(unit),
                norms=fit_baseline_stats(unit, CHECKS),
            )
    if not units:
        patients, days = max(sizes)
        raise DriftError(
            f"too little data for a baseline: a unit needs {_MIN_DAYS} days of hourly scores "
            f"and {_MIN_PATIENTS} patients, and the largest has {days} and {patients}"
        )
    first = int(rows.hours.min())
    last = int(rows.hours.max())
    return Baseline(model=rows.model, first_hour=first, last_hour=last, units=units)


def fit_baseline_stats(
    unit: UnitHours, checks: Sequence[DriftCheck], skipped: Collection[AlarmKey] = ()
) -> BaselineStats:
    """Fit the statistics of these checks, except for the `skipped` alarms.

    A check or variable with too few patients, or too few hours for its window, gets none.
    """
    watched = {name for name in unit.rows.variables if ("vanished", name) not in skipped}
    ranges = _fit_ranges(unit, watched)
    companions = _fit_companions(unit) if ranges else {}
    expected_ranges = ExpectedRanges(ranges=ranges, companions=companions)
    stats = {}
    for check in checks:
        subjects = {name for name in check.subjects(unit.rows) if (check.kind, name) not in skipped}
        if check.kind == "vanished":
            subjects &= ranges.keys()
        stats[check.name] = _fit_check(check, unit, expected_ranges, subjects)
    return BaselineStats(ranges=ranges, companions=companions, checks=stats)


def bin_scores(check: DriftCheck, shares: FloatArray) -> FloatArray:
    """Return each bin's score. A feed check's mean score is then the share that is `PRESENT`."""
    if check.is_feed_check:
        return np.broadcast_to(np.equal(FEED_SCORES, PRESENT), shares.shape).astype(np.float64)
    return normal_scores(shares)


def _fit_ranges(unit: UnitHours, variables: set[str]) -> dict[str, tuple[float, float]]:
    """Return the middle 98% of each variable's results, widened by a quarter."""
    ranges = {}
    for name, values, is_new in zip(
        unit.rows.variables, unit.rows.values.T, unit.is_new.T, strict=True
    ):
        if name in variables and len(np.unique(unit.rows.patients[is_new])) >= MIN_PATIENTS:
            low, median, high = np.quantile(values[is_new].astype(np.float64), [0.01, 0.5, 0.99])
            bounds = median + 1.25 * (np.array([low, high]) - median)
            low, high = rounded(bounds + tolerance(bounds) * [-1, 1])
            ranges[name] = (low, high)
    return ranges


def _fit_companions(unit: UnitHours) -> dict[str, list[str]]:
    """Return each variable's companions, such as the rest of its lab panel.

    In at least 9 of 10 hours in which a companion has a result, the variable has one too.
    """
    is_new = unit.is_new.astype(np.float32)
    names = np.array(unit.rows.variables)
    together = is_new.T @ is_new
    implied = (together >= 0.9 * together.diagonal()) & (together >= _MIN_PATIENTS)
    np.fill_diagonal(implied, False)
    return dict(zip(unit.rows.variables, (names[mask].tolist() for mask in implied), strict=True))


def _fit_check(
    check: DriftCheck, unit: UnitHours, expected_ranges: ExpectedRanges, subjects: set[str]
) -> dict[str, BaselineStat]:
    hours = unit.rows.hours
    end_hours = check.window_ends(hours.min() + check.window_hours - 1, hours.max())
    if not (subjects and len(end_hours)):
        return {}
    patient_windows, summaries = check.summarise(unit, end_hours, expected_ranges)
    patient_index = np.unique(unit.rows.patients[patient_windows.starts], return_inverse=True)[1]
    stats = {}
    for name, column in zip(check.subjects(unit.rows), summaries.T, strict=True):
        known = ~np.isnan(column)
        window_counts = np.bincount(patient_index[known])
        patients = np.count_nonzero(window_counts)
        if patients < MIN_PATIENTS or name not in subjects:
            continue
        # No edge is so far out that it gives away the most extreme patient's value.
        levels = np.unique(np.clip(_EDGE_QUANTILES, 3 / patients, 1 - 3 / patients))
        edges = FEED_EDGES if check.is_feed_check else bin_edges(np.quantile(column[known], levels))
        counts = count_by_bin(patient_windows, column[:, None], [edges], len(end_hours))[:, 0]
        effective_patients = float(window_counts.sum() ** 2 / (window_counts**2).sum())
        stat = _fit_stat(check, counts, end_hours % check.slot_count, edges, effective_patients)
        if stat:
            stats[name] = stat
    return stats


def _fit_stat(
    check: DriftCheck, counts: FloatArray, slots: Integers, edges: list[float], patients: float
) -> BaselineStat | None:
    """Summarise (window, bin) counts by slot, or return None if no window has enough patients.

    A slot without such a window gets bounds of zero, so it expects nothing of a feed.
    """
    sizes = counts.sum(axis=1)
    enough = sizes >= check.min_patients
    if not enough.any():
        return None
    overall = counts.sum(axis=0) / sizes.sum()
    scores = bin_scores(check, overall)
    shares = np.tile(overall, (check.slot_count, 1))
    low = np.zeros(check.slot_count)
    high = np.zeros(check.slot_count)
    for slot in np.unique(slots[enough]):
        in_slot = slots == slot
        shares[slot] = counts[in_slot].sum(axis=0) / sizes[in_slot].sum()
        mean_scores = np.sort(counts[in_slot & enough] @ scores / sizes[in_slot & enough])
        trimmed = len(mean_scores) // 15
        low[slot] = mean_scores[trimmed]
        high[slot] = mean_scores[-1 - trimmed]
    # Each slot expects no more than its poorest neighbour, which allows for a late round of labs.
    all_slots = np.arange(check.slot_count)
    nearby = (all_slots[:, None] + np.arange(-_GRACE_HOURS, _GRACE_HOURS + 1)) % check.slot_count
    poorest = nearby[all_slots, (shares @ scores)[nearby].argmin(axis=1)]
    return BaselineStat(
        patients=round(patients, 1),
        edges=edges,
        shares=shares[poorest].round(4).tolist(),
        low=low[nearby].min(axis=1).round(3).tolist(),
        high=high[nearby].max(axis=1).round(3).tolist(),
    )
