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
    """Variations are standard deviations, and effects are differences, on a log2 scale.

    `fold_change` is the smallest effect. `correlation` is that of neighbours in a block.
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
        """Of a subject's mean over their replicates."""
        return math.sqrt(self.biological_sd**2 + self.experimental_sd**2 / self.replicates)


def hub_toeplitz(size: int, highest: float, lowest: float) -> Scores:
    """Correlations that fall in a line, from `highest` at a lag of one to `lowest` at the last."""
    return np.asarray(linalg.toeplitz([1, *np.linspace(highest, lowest, size - 1)]))


def correlations(features: int, asked: Correlation, random: np.random.Generator) -> Scores:
    """Block-diagonal. A number fixes each block's highest correlation; its lowest is half that."""
    count = 1 if features < 5 else int(random.integers(1, features // 3 + 1))

    def block(size: int) -> Scores:
        if asked != "random":
            return hub_toeplitz(size, asked, asked / 2)
        while True:
            tried = hub_toeplitz(size, random.uniform(0.6, 0.8), random.uniform(0.2, 0.4))
            if np.linalg.eigvalsh(tried)[0] > 1e-8:
                return tried

    sizes = map(len, np.array_split(np.arange(features), count))
    return np.asarray(linalg.block_diag(*map(block, sizes)))


@dataclass(frozen=True)
class SimulatedPopulation:
    """`shift` is the cases' mean less the controls'. `root` is the correlations' Cholesky root."""

    setting: Setting
    shift: Scores
    root: Scores

    @classmethod
    def draw(cls, setting: Setting, random: np.random.Generator) -> "SimulatedPopulation":
        least = math.log2(setting.fold_change)
        count = setting.features
        sizes = -special.ndtri((1 - random.random(count)) * special.ndtr(-least))
        shift = sizes * random.choice([-1, 1], count)
        root = np.linalg.cholesky(correlations(count, setting.correlation, random))
        return cls(setting, shift, np.asarray(root, np.float64))

    def sample(self, subjects: int, random: np.random.Generator) -> tuple[Scores, Labels]:
        """Controls and then as many cases. Counts get their correlation from a normal copula."""
        labels = np.arange(subjects) >= subjects // 2
        noise = random.standard_normal((subjects, len(self.shift))) @ self.root.T
        if self.setting.distribution == "normal":
            return noise * self.setting.deviation() + np.outer(labels, self.shift), labels
        means = self._poisson_means()
        counts = np.empty_like(noise)
        most = np.arange(int(stats.poisson.isf(1e-12, means.max())) + 1)
        steps = special.ndtri(stats.poisson.cdf(most, means[:, :, None]))
        for group, rows in enumerate((~labels, labels)):
            for column, own in enumerate(steps[group]):
                counts[rows, column] = np.searchsorted(own, noise[rows, column])
        return counts, labels

    def bayes_error(self) -> float | None:
        """The least error that any classifier can have. For counts it has no closed form."""
        if self.setting.distribution != "normal":
            return None
        apart = linalg.solve_triangular(self.root, self.shift, lower=True)
        return float(special.ndtr(-np.linalg.norm(apart) / self.setting.deviation() / 2))

    def _poisson_means(self) -> Scores:
        """A count's square root has a deviation near 1/2, so this keeps each effect's size."""
        roots = math.sqrt(POISSON_MEAN) + self.shift / self.setting.deviation() / 2
        return np.stack([np.full(len(roots), POISSON_MEAN), roots.clip(0.1) ** 2])
