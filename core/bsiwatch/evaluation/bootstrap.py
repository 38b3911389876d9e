"""Intervals that treat the patient, not the hour, as the unit of evidence."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Scores


def patient_intervals(
    metrics: Mapping[str, Callable[[Scores], float]], patients: NDArray[np.int64], resamples: int
) -> dict[str, tuple[float, float]]:
    """Return each metric's 95% percentile interval, from a seeded bootstrap of whole patients.

    A metric takes a weight for each row. Resamples in which it is NaN are dropped.
    """
    distinct, patient_index = np.unique(patients, return_inverse=True)
    count = len(distinct)
    random = np.random.default_rng(0)
    values = np.empty((len(metrics), resamples))
    for resample in range(resamples):
        times_drawn = np.bincount(random.integers(count, size=count), minlength=count)
        weights = times_drawn.astype(np.float64)[patient_index]
        values[:, resample] = [metric(weights) for metric in metrics.values()]
    return {
        name: _percentile_interval(estimates)
        for name, estimates in zip(metrics, values, strict=True)
    }


def _percentile_interval(estimates: Scores) -> tuple[float, float]:
    defined = estimates[~np.isnan(estimates)]
    if not len(defined):
        return np.nan, np.nan
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
