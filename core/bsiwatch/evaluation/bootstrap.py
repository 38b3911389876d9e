"""Intervals that treat the patient, not the hour, as the unit of evidence."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Scores


def patient_interval(
    metric: Callable[[Scores], float], patients: NDArray[np.int64], draws: int = 500, seed: int = 0
) -> tuple[float, float]:
    """The 95% percentile interval of `metric(row weights)`, resampling whole patients."""
    distinct, patient_of = np.unique(patients, return_inverse=True)
    count, random = len(distinct), np.random.default_rng(seed)
    weights = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(draws)
    )
    values = np.array([metric(each[patient_of].astype(np.float64)) for each in weights])
    if np.isnan(values).all():
        return np.nan, np.nan
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)
