"""Means of repeated measurements, and whether one entrant is clearly ahead of the rest."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import stats

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import number

NO_WINNER = "no clear winner"


class MeanInterval(NamedTuple):
    """`low` and `high` are the ends of a 95% interval."""

    value: float
    standard_error: float
    low: float
    high: float

    def clipped(self, least: float, most: float) -> "MeanInterval":
        return self._replace(low=max(self.low, least), high=min(self.high, most))

    def figures(self, name: str) -> dict[str, float | None]:
        ends = ("", "_se", "_low", "_high")
        return {name + end: number(each, 5) for end, each in zip(ends, self, strict=True)}


def mean_interval(values: Scores, overlap: float = 0.0) -> MeanInterval:
    """For cross-validation, `overlap` is the patients tested for each one learned from.

    Folds share their training patients, so their results are correlated and more repeats cannot
    shrink the interval to nothing (Nadeau and Bengio 2003, doi:10.1023/A:1024068626366).
    """
    mean = float(values.mean())
    error = float(values.std(ddof=1))
    error *= float(np.sqrt(1 / len(values) + overlap))
    reach = float(stats.t.ppf(0.975, len(values) - 1)) * error
    return MeanInterval(mean, error, mean - reach, mean + reach)


class PairedComparison(NamedTuple):
    """`behind` has each entrant's paired shortfall from the leader, the leader's first."""

    behind: dict[str, MeanInterval]

    @classmethod
    def of(cls, scores: Mapping[str, Scores], overlap: float = 0.0) -> "PairedComparison":
        """Higher is better. Each entrant's scores are from the same data, in the same order."""
        order = sorted(scores, key=lambda name: -scores[name].mean())
        return cls(
            {name: mean_interval(scores[order[0]] - scores[name], overlap) for name in order}
        )

    def leaders(self) -> list[str]:
        """The leader, and whoever cannot be told from them."""
        return [name for name, gap in self.behind.items() if gap.low <= 0]

    def winner(self) -> str | None:
        leader, *level = self.leaders()
        return None if level or len(self.behind) == 1 else leader
