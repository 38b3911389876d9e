"""Two equal groups of simulated subjects, whose features differ by known amounts."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import linalg, special, stats

from bsiwatch.evaluation.metrics import Labels, Scores

POISSON_MEAN = 4.0
Correlation = float | Literal["random"]
Distribution = Literal["normal", "poisson"]


class Setting(NamedTuple):
    """The parameters that data sets are simulated from.

    Standard deviations and effects are on a log2 scale. `fold_change` is the smallest effect.
    `correlation` is that of neighbouring features in a block.
    """

    subjects: int
    features: int
    biological_sd: float = 2.5
    experimental_sd: float = 1.5
    replicates: int = 3
    fold_change: float = 2.0
    correlation: Correlation = "random"
    distribution: Distribution = "normal"

    def deviation(self) -> float:
        """Return the standard deviation of a subject's mean over their replicates."""
        return math.sqrt(self.biological_sd**2 + self.experimental_sd**2 / self.replicates)


def hub_toeplitz(size: int, highest: float, lowest: float) -> Scores:
    """Return correlations that fall linearly, from `highest` at lag one to `lowest` at the last."""
    return np.asarray(linalg.toeplitz([1, *np.linspace(highest, lowest, size - 1)]))


def correlations(features: int, level: Correlation, random: np.random.Generator) -> Scores:
    """Return a block-diagonal correlation matrix with a random number of blocks.

    A numeric `level` fixes each block's highest correlation, and its lowest is half that.
    """
    block_count = 1 if features < 5 else int(random.integers(1, features // 3 + 1))

    def block(size: int) -> Scores:
        if level != "random":
            return hub_toeplitz(size, level, level / 2)
        while True:
            matrix = hub_toeplitz(size, random.uniform(0.6, 0.8), random.uniform(0.2, 0.4))
            if np.linalg.eigvalsh(matrix)[0] > 1e-8:
                return matrix

    sizes = map(len, np.array_split(np.arange(features), block_count))
    return np.asarray(linalg.block_diag(*map(block, sizes)))


@dataclass(frozen=True)
class SimulatedPopulation:
    """The distribution of cases and controls that one data set is sampled from.

    `shift` is the cases' mean minus the controls'. `cholesky` is the correlation matrix's factor.
    """

    setting: Setting
    shift: Scores
    cholesky: Scores

    @classmethod
    def draw(cls, setting: Setting, random: np.random.Generator) -> "SimulatedPopulation":
        min_effect = math.log2(setting.fold_change)
        count = setting.features
        # Inverse-CDF sampling gives a standard normal that is truncated below at `min_effect`.
        effects = -special.ndtri((1 - random.random(count)) * special.ndtr(-min_effect))
        shift = effects * random.choice([-1, 1], count)
        cholesky = np.linalg.cholesky(correlations(count, setting.correlation, random))
        return cls(setting, shift, np.asarray(cholesky, np.float64))

    def sample(self, subjects: int, random: np.random.Generator) -> tuple[Scores, Labels]:
        """Return the features and labels of controls and then as many cases.

        Counts get their correlation from a normal copula.
        """
        labels = np.arange(subjects) >= subjects // 2
        noise = random.standard_normal((subjects, len(self.shift))) @ self.cholesky.T
        if self.setting.distribution == "normal":
            return noise * self.setting.deviation() + np.outer(labels, self.shift), labels
        means = self._poisson_means()
        counts = np.empty_like(noise)
        support = np.arange(int(stats.poisson.isf(1e-12, means.max())) + 1)
        cutpoints = special.ndtri(stats.poisson.cdf(support, means[:, :, None]))
        for group, rows in enumerate((~labels, labels)):
            for column, edges in enumerate(cutpoints[group]):
                counts[rows, column] = np.searchsorted(edges, noise[rows, column])
        return counts, labels

    def bayes_error(self) -> float | None:
        """Return the lowest possible error, or None for counts, where it has no closed form."""
        if self.setting.distribution != "normal":
            return None
        whitened_shift = linalg.solve_triangular(self.cholesky, self.shift, lower=True)
        return float(special.ndtr(-np.linalg.norm(whitened_shift) / self.setting.deviation() / 2))

    def _poisson_means(self) -> Scores:
        # A count's square root has a deviation near 1/2, so this keeps each effect's size.
        roots = math.sqrt(POISSON_MEAN) + self.shift / self.setting.deviation() / 2
        return np.stack([np.full(len(roots), POISSON_MEAN), roots.clip(0.1) ** 2])
