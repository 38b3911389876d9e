"""Effect sizes of drift, which compare a unit's recent patients with a binned reference."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.drift.report import Finding
from bsiwatch.evaluation.drift.statistics import (
    FloatArray,
    bin_edges,
    normal_scores,
    round_significant,
    rounded,
    trend_z,
)
from bsiwatch.evaluation.drift.units import UnitHours
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.manifest import DriftReference, Histogram
from bsiwatch.windows.builder import Integers

COMPARISON_HOURS = 72
Aspect = Literal["scores", "values", "measurement_rate", "attributions"]
_MIN_HOURS_FOR_A_RATE = 12
_DECILES = np.linspace(0.1, 0.9, 9)
# About 1% of assessments then have a false finding, with two tests on each of 100 quantities.
_MIN_DRIFT_Z = 4.0
MIN_SHIFT = 0.25


class WeightedSample(NamedTuple):
    """A weighted sample of one quantity, with no NaN.

    One patient's weights in one window add up to 1.
    """

    numbers: FloatArray
    weights: FloatArray
    patients: Integers

    def count_patients(self) -> int:
        return len(np.unique(self.patients))

    def bins(self, edges: list[float]) -> tuple[Integers, FloatArray]:
        """Return each number's bin, and each bin's share of the weight."""
        bin_index = np.searchsorted(edges, self.numbers)
        return bin_index, np.bincount(bin_index, self.weights, len(edges) + 1) / self.weights.sum()


def weighted_samples(
    unit: UnitHours, window_ids: Integers
) -> Iterator[tuple[Aspect, str, WeightedSample]]:
    """Yield each quantity's aspect, variable and sample. The scores' variable is "".

    Rows with the same `window_ids` belong to one patient and window. Rates are per day.
    """
    rows = unit.rows
    _, first_rows, window = np.unique(window_ids, return_index=True, return_inverse=True)

    def hourly(column: NDArray[np.floating]) -> WeightedSample:
        known = ~np.isnan(column)
        weights = 1 / np.bincount(window[known])[window[known]]
        return WeightedSample(column[known].astype(np.float64), weights, rows.patients[known])

    yield "scores", "", hourly(rows.risk)
    hours = np.bincount(window)
    long_enough = hours >= _MIN_HOURS_FOR_A_RATE
    rate_patients = rows.patients[first_rows[long_enough]]
    attributions = rows.attributions
    if not attributions.shape[1]:
        attributions = np.full_like(rows.values, np.nan)
    for column, name in enumerate(rows.variables):
        yield "values", name, hourly(rows.values[:, column])
        rates = (24 * np.bincount(window, unit.is_new[:, column]) / hours)[long_enough]
        yield "measurement_rate", name, WeightedSample(rates, np.ones(len(rates)), rate_patients)
        yield "attributions", name, hourly(attributions[:, column])


def build_reference(unit: UnitHours) -> DriftReference:
    """Build every quantity's histogram, from stays cut into windows of `COMPARISON_HOURS`."""
    rows = unit.rows
    # The cuts are staggered, since a source with no dates admits everyone in the same hour.
    windows = (rows.patients << 32) + (rows.hours + rows.patients) // COMPARISON_HOURS
    by_aspect: dict[str, dict[str, Histogram]] = {}
    for aspect, name, sample in weighted_samples(unit, windows):
        histograms = by_aspect.setdefault(aspect, {})
        if sample.count_patients() >= 2 * MIN_PATIENTS:
            histograms[name] = build_histogram(sample)
    return DriftReference(scores=by_aspect.pop("scores").get(""), **by_aspect)


def training_reference(rows: HourlyRows) -> DriftReference:
    """Build a bundle's reference from the scored windows of its training patients."""
    return build_reference(UnitHours.from_rows(rows))


def build_histogram(sample: WeightedSample) -> Histogram:
    numbers, weights, patients = sample
    edges = bin_edges(np.quantile(numbers, _DECILES, weights=weights, method="inverted_cdf"))
    bin_index, shares = sample.bins(edges)
    means = np.array([*edges, edges[-1]])
    for index in range(len(shares)):
        inside = bin_index == index
        if len(np.unique(patients[inside])) >= MIN_PATIENTS:
            means[index] = np.average(numbers[inside], weights=weights[inside])
    return Histogram(
        patients=sample.count_patients(), edges=edges, shares=rounded(shares), means=rounded(means)
    )


def compare_with_histogram(
    sample: WeightedSample, reference: Histogram | None, run_test: bool
) -> Finding:
    """Return a sample's effect sizes. Without `run_test`, its state is never "drift"."""
    patients = sample.count_patients()
    if reference is None:
        return Finding(state="no_reference", patients=patients)
    if patients < MIN_PATIENTS:
        return Finding(state="too_few_patients", patients=patients)
    expected = np.array(reference.shares)
    _, shares = sample.bins(reference.edges)
    drifted = run_test and _differs(shares, patients, expected, reference.patients)
    # An empty bin would make the index infinite, so each holds at least half a patient.
    floored = np.maximum(shares, 0.5 / patients)
    floored_expected = np.maximum(expected, 0.5 / patients)
    effects = {
        "psi": (floored - floored_expected) @ np.log(floored / floored_expected),
        "wasserstein": _wasserstein(sample, expected, np.array(reference.means)),
        "mean": np.average(sample.numbers, weights=sample.weights),
        "reference_mean": expected @ reference.means,
    }
    return Finding(
        state="drift" if drifted else "ok",
        patients=patients,
        **{name: round_significant(value) for name, value in effects.items()},
    )


def _differs(
    shares: FloatArray, patients: int, expected: FloatArray, reference_patients: int
) -> bool:
    """Return whether the location or the spread has changed by a large and significant amount."""
    location = normal_scores(expected)
    spread = 2 * np.abs(location)
    for scores in (location, spread):
        if abs(scores @ (shares - expected)) >= MIN_SHIFT:
            z = trend_z(patients * shares[None], reference_patients * expected[None], scores[None])
            if z[0] >= _MIN_DRIFT_Z:
                return True
    return False


def _wasserstein(sample: WeightedSample, shares: FloatArray, means: FloatArray) -> float:
    """Return the Wasserstein distance between a sample and a binned reference.

    The sample is cut into slices of the reference's shares, and their means are compared. So
    binning adds no distance of its own, and a plain shift is measured exactly.
    """
    order = np.argsort(sample.numbers)
    weights = sample.weights[order] / sample.weights.sum()
    area = np.interp(
        np.cumulative_sum(shares, include_initial=True),
        np.cumulative_sum(weights, include_initial=True),
        np.cumulative_sum(weights * sample.numbers[order], include_initial=True),
    )
    return float(np.abs(np.diff(area) - shares * means).sum())
