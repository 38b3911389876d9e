"""Means of repeated measurements, and whether one model is clearly ahead of the rest."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import number

NO_WINNER = "no clear winner"


class MeanInterval(NamedTuple):
    """A mean, with its standard error and the ends of its 95% confidence interval."""

    value: float
    standard_error: float
    low: float
    high: float

    def clipped(self, minimum: float, maximum: float) -> "MeanInterval":
        return self._replace(low=max(self.low, minimum), high=min(self.high, maximum))

    def figures(self, name: str) -> dict[str, float | None]:
        """Return the rounded fields as a report's columns, which all start with `name`."""
        columns = (name, f"{name}_se", f"{name}_low", f"{name}_high")
        return {column: number(value, 5) for column, value in zip(columns, self, strict=True)}


def mean_interval(values: Scores, test_train_ratio: float = 0.0) -> MeanInterval:
    """Return the mean with its t interval.

    For cross-validation, give the ratio of test to training patients. Folds share their training
    patients, so their results are correlated and more repeats cannot shrink the interval to nothing
    (Nadeau and Bengio 2003, doi:10.1023/A:1024068626366).
    """
    mean = float(values.mean())
    error = float(values.std(ddof=1) * np.sqrt(1 / len(values) + test_train_ratio))
    margin = float(stats.t.ppf(0.975, len(values) - 1)) * error
    return MeanInterval(mean, error, mean - margin, mean + margin)


class PairedComparison(NamedTuple):
    """A ranking of models that were scored on the same data.

    `gaps` has each model's paired shortfall from the leader, in order, with the leader first.
    """

    gaps: dict[str, MeanInterval]

    @classmethod
    def of(cls, scores: Mapping[str, Scores], test_train_ratio: float = 0.0) -> "PairedComparison":
        """Rank models by mean score, highest first. Their scores must be in the same order."""
        ranking = sorted(scores, key=lambda name: -scores[name].mean())
        best = scores[ranking[0]]
        return cls({name: mean_interval(best - scores[name], test_train_ratio) for name in ranking})

    def leaders(self) -> list[str]:
        """Return the leader, and then every model that is not significantly worse."""
        return [name for name, gap in self.gaps.items() if gap.low <= 0]

    def winner(self) -> str | None:
        """Return the leader if it has rivals and is significantly better than them all."""
        leader, *tied = self.leaders()
        return None if tied or len(self.gaps) == 1 else leader
