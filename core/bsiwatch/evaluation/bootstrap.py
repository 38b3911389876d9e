"""Intervals that treat the patient, not the hour, as the unit of evidence."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Scores


def patient_intervals(
    metrics: Mapping[str, Callable[[Scores], float]], patients: NDArray[np.int64], draws: int
) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each `metric(row weights)`, resampling whole patients."""
    distinct, patient_of = np.unique(patients, return_inverse=True)
    count = len(distinct)
    random = np.random.default_rng(0)
    values = np.empty((len(metrics), draws))
    for draw in range(draws):
        drawn = np.bincount(random.integers(count, size=count), minlength=count)
        weights = drawn.astype(np.float64)[patient_of]
        values[:, draw] = [metric(weights) for metric in metrics.values()]
    return {
        name: _percentile_interval(own[~np.isnan(own)])
        for name, own in zip(metrics, values, strict=True)
    }


def _percentile_interval(values: Scores) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5]) if len(values) else (np.nan, np.nan)
    return float(low), float(high)
