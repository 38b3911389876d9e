"""What the teachers learn from, and how rows are drawn."""

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort

_NEAR_HOURS = 18
_FADE_HOURS = 6
_NEAR_CREDIT = 0.6


def negative_sampling_rate(cohort: Cohort) -> float:
    """Return how often a row far from any positive is drawn.

    A stay's many hours are much alike, so a sample of an hourly cohort's is enough.
    """
    return 0.15 if cohort.hourly else 1.0


def soft_targets(cohort: Cohort, rows: Integers) -> tuple[Scores, Scores]:
    """Return each row's target and its sampling rate.

    The hour before the first positive one looks just like it. Partial credit, fading with the
    time left, spares a model from learning a boundary that is not there.
    """
    hours_left = cohort.hours_to_positive[rows]
    near = hours_left < _NEAR_HOURS
    targets = np.where(
        hours_left == 0, 1.0, near * _NEAR_CREDIT * np.exp(-hours_left / _FADE_HOURS)
    )
    return targets, np.where(near, 1.0, negative_sampling_rate(cohort))
