"""Effect sizes: a unit's recent patients beside a binned reference."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from bsiwatch.evaluation.drift.report import Finding
from bsiwatch.evaluation.drift.statistics import (
    FloatArray,
    bin_edges,
    normal_scores,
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
# About 1% for one assessment, shared among two tests each of a hundred findings.
_MIN_DRIFT_Z = 4.0
MIN_SHIFT = 0.25


class WeightedSample(NamedTuple):
    """One quantity's numbers, with no NaN. One patient's weights in one window add up to 1."""

    numbers: FloatArray
    weights: FloatArray
    patients: Integers

    def count_patients(self) -> int:
        return len(np.unique(self.patients))

    def bins(self, edges: list[float]) -> tuple[Integers, FloatArray]:
        """Each number's bin, and each bin's share."""
        bin_index = np.searchsorted(edges, self.numbers)
        return bin_index, np.bincount(bin_index, self.weights, len(edges) + 1) / self.weights.sum()


def weighted_samples(
    unit: UnitHours, windows: Integers
) -> Iterator[tuple[Aspect, str, WeightedSample]]:
    """`windows` numbers each row's patient and window. The scores have the empty name."""
    rows = unit.rows
    _, firsts, window = np.unique(windows, return_index=True, return_inverse=True)

    def hourly(column: FloatArray) -> WeightedSample:
        known = ~np.isnan(column)
        return WeightedSample(
            column[known], 1 / np.bincount(window[known])[window[known]], rows.patients[known]
        )

    yield "scores", "", hourly(rows.risk)
    hours = np.bincount(window)
    long = hours >= _MIN_HOURS_FOR_A_RATE
    for column, name in enumerate(rows.variables):
        yield "values", name, hourly(rows.values[:, column].astype(np.float64))
        rates = (24 * np.bincount(window, unit.is_new[:, column]) / hours)[long]
        yield (
            "measurement_rate",
            name,
            WeightedSample(rates, rates * 0 + 1, rows.patients[firsts[long]]),
        )
        shown = rows.attributions[:, column] if rows.attributions.shape[1] else rows.risk * np.nan
        yield "attributions", name, hourly(shown.astype(np.float64))


def build_reference(unit: UnitHours) -> DriftReference:
    """Stays are cut into windows as long as those that will be compared with them."""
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
    """A bundle's reference, from the scored windows of its training patients."""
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
    sample: WeightedSample, reference: Histogram | None, tested: bool
) -> Finding:
    """Unless it is `tested`, a finding with enough patients is ok."""
    patients = sample.count_patients()
    if reference is None:
        return Finding(state="no_reference", patients=patients)
    if patients < MIN_PATIENTS:
        return Finding(state="too_few_patients", patients=patients)
    expected = np.array(reference.shares)
    shares = sample.bins(reference.edges)[1]
    # By the scores for a shift, and by their sizes for a change in spread.
    scores = normal_scores(expected)
    ways = np.array([scores, 2 * np.abs(scores)])
    ways = ways[tested & (np.abs(ways @ (shares - expected)) >= MIN_SHIFT)]
    counts = (patients * shares + 0 * ways, reference.patients * expected + 0 * ways)
    different = len(ways) and trend_z(*counts, ways).max() >= _MIN_DRIFT_Z
    # An empty bin would make the index infinite, so each holds at least half a patient.
    now, then = np.maximum([shares, expected], 0.5 / patients)
    psi, distance, mean, usual = rounded(
        np.array(
            [
                (now - then) @ np.log(now / then),
                _wasserstein(sample, expected, np.array(reference.means)),
                np.average(sample.numbers, weights=sample.weights),
                expected @ reference.means,
            ]
        )
    )
    return Finding(
        state="drift" if different else "ok",
        patients=patients,
        psi=psi,
        wasserstein=distance,
        mean=mean,
        reference_mean=usual,
    )


def _wasserstein(sample: WeightedSample, shares: FloatArray, means: FloatArray) -> float:
    """The sample is cut into slices of the reference's shares, and their means are compared.

    So binning adds no distance of its own, and a plain shift is measured exactly.
    """
    order = np.argsort(sample.numbers)
    weights = sample.weights[order] / sample.weights.sum()
    area = np.interp(
        np.cumulative_sum(shares, include_initial=True),
        np.cumulative_sum(weights, include_initial=True),
        np.cumulative_sum(weights * sample.numbers[order], include_initial=True),
    )
    return float(np.abs(np.diff(area) - shares * means).sum())
