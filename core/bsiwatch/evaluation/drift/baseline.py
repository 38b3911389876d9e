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
from bsiwatch.evaluation.drift.report import BaselineSummary, DriftAlarmKind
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

BASELINE_DAYS = 30
_MIN_DAYS = 7
_MIN_PATIENTS = 30
_EDGE_QUANTILES = ndtr(np.linspace(-2, 2, 13))
# A round of labs may come this much earlier or later than in the baseline.
_GRACE_HOURS = 2


class DriftError(BsiwatchError):
    """A baseline cannot be frozen or read."""


class BaselineStat(StrictModel):
    """What one check usually finds for one variable. All but `edges` have an entry for each slot.

    `patients` is the effective number behind `shares`, since a long stay is in many windows.
    `low` and `high` are the mean score of the patients on an unusually low and high day.
    """

    patients: float
    edges: list[float]
    shares: list[list[float]]
    low: list[float]
    high: list[float]


class BaselineStats(ExpectedRanges):
    """`checks` is by check, then by variable. An alarm needs `extra_z` more evidence."""

    checks: dict[str, dict[str, BaselineStat]]
    extra_z: float = 0.0


class UnitBaseline(StrictModel):
    patients: int
    histograms: DriftReference
    norms: BaselineStats


class Baseline(StrictModel):
    """Both hours are clock hours since 1970, and both count."""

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
    """Units with under 7 days of scores or under 30 patients are left out."""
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
    unit: UnitHours,
    checks: Sequence[DriftCheck],
    unwanted: Collection[tuple[DriftAlarmKind, str]] = (),
) -> BaselineStats:
    """A check or variable with too few patients, or too few hours for its window, gets no norm."""
    watched = {name for name in unit.rows.variables if ("vanished", name) not in unwanted}
    ranges = _fit_ranges(unit, watched)
    norms = {}
    expected_ranges = ExpectedRanges(
        ranges=ranges, companions=_fit_companions(unit) if ranges else {}
    )
    for check in checks:
        wanted = {name for name in check.subjects(unit.rows) if (check.kind, name) not in unwanted}
        if check.kind == "vanished":
            wanted &= ranges.keys()
        norms[check.name] = _fit_check(check, unit, expected_ranges, wanted)
    return BaselineStats(**dict(expected_ranges), checks=norms)


def bin_scores(check: DriftCheck, shares: FloatArray) -> FloatArray:
    """Each bin's score. For a feed check, the mean score is the share of patients with no lack."""
    return (
        0 * shares + np.equal(FEED_SCORES, PRESENT)
        if check.is_feed_check
        else normal_scores(shares)
    )


def _fit_ranges(unit: UnitHours, wanted: set[str]) -> dict[str, tuple[float, float]]:
    """The middle 98% of each variable's results, widened by a quarter."""
    ranges = {}
    for name, values, is_new in zip(
        unit.rows.variables, unit.rows.values.T, unit.is_new.T, strict=True
    ):
        if name in wanted and len(np.unique(unit.rows.patients[is_new])) >= MIN_PATIENTS:
            low, middle, high = np.quantile(values[is_new].astype(np.float64), [0.01, 0.5, 0.99])
            ends = middle + 1.25 * (np.array([low, high]) - middle)
            low, high = rounded(ends + tolerance(ends) * [-1, 1])
            ranges[name] = (low, high)
    return ranges


def _fit_companions(unit: UnitHours) -> dict[str, list[str]]:
    """Such as the rest of a lab panel: in 9 of their 10 hours, the variable has a result too."""
    is_new = unit.is_new.astype(np.float32)
    names = np.array(unit.rows.variables)
    together = is_new.T @ is_new
    implied = (together >= 0.9 * together.diagonal()) & (together >= _MIN_PATIENTS)
    np.fill_diagonal(implied, False)
    return dict(zip(unit.rows.variables, (names[each].tolist() for each in implied), strict=True))


def _fit_check(
    check: DriftCheck, unit: UnitHours, expected_ranges: ExpectedRanges, wanted: set[str]
) -> dict[str, BaselineStat]:
    hours = unit.rows.hours
    looks = check.window_ends(hours.min() + check.window_hours - 1, hours.max())
    if not (wanted and len(looks)):
        return {}
    found, numbers = check.summarise(unit, looks, expected_ranges)
    owners = np.unique(unit.rows.patients[found.starts], return_inverse=True)[1]
    norms = {}
    for name, column in zip(check.subjects(unit.rows), numbers.T, strict=True):
        known = ~np.isnan(column)
        windows = np.bincount(owners[known])
        patients = np.count_nonzero(windows)
        if patients < MIN_PATIENTS or name not in wanted:
            continue
        # No edge is so far out that it gives away the most extreme patient's value.
        levels = np.unique(np.clip(_EDGE_QUANTILES, 3 / patients, 1 - 3 / patients))
        edges = FEED_EDGES if check.is_feed_check else bin_edges(np.quantile(column[known], levels))
        table = count_by_bin(found, column[:, None], [edges], len(looks))[:, 0]
        effective = float(windows.sum() ** 2 / (windows**2).sum())
        if norm := _fit_stat(check, table, looks % check.slot_count, edges, effective):
            norms[name] = norm
    return norms


def _fit_stat(
    check: DriftCheck, table: FloatArray, slots: Integers, edges: list[float], patients: float
) -> BaselineStat | None:
    """`table` is (look, bin). A slot with no look of enough patients expects nothing."""
    sizes = table.sum(axis=1)
    enough = sizes >= check.min_patients
    if not enough.any():
        return None
    overall = table.sum(axis=0) / sizes.sum()
    scores = bin_scores(check, overall)
    shares = np.tile(overall, (check.slot_count, 1))
    ends = np.zeros((check.slot_count, 2))
    for slot in np.unique(slots[enough]):
        own = slots == slot
        shares[slot] = table[own].sum(axis=0) / sizes[own].sum()
        levels = np.sort(table[own & enough] @ scores / sizes[own & enough])
        ends[slot] = levels[[len(levels) // 15, -1 - len(levels) // 15]]
    near = (
        np.arange(check.slot_count)[:, None] + range(-_GRACE_HOURS, _GRACE_HOURS + 1)
    ) % check.slot_count
    poorest = near[range(check.slot_count), (shares @ scores)[near].argmin(axis=1)]
    return BaselineStat(
        patients=round(patients, 1),
        edges=edges,
        shares=shares[poorest].round(4).tolist(),
        low=ends[near, 0].min(axis=1).round(3).tolist(),
        high=ends[near, 1].max(axis=1).round(3).tolist(),
    )
