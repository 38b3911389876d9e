"""Linear discriminant analysis with each subject left out in turn, without fitting it again."""

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores

_NEGLIGIBLE = 1e-8  # scikit-learn's tolerance for a singular value, squared


class LeaveOneOutLda:
    """Leaving a subject out takes one term of rank one from the scatter within the classes."""

    def __init__(self, features: Scores, labels: Labels) -> None:
        self._labels = labels
        group = labels.astype(np.int64)
        means = np.stack([features[~labels].mean(axis=0), features[labels].mean(axis=0)])
        self._sizes = np.bincount(group)[group].astype(np.float64)
        self._residuals = features - means[group]
        # For each fold: the cases' mean less the controls', and the subject less their midpoint.
        own = means[group] - self._residuals / (self._sizes - 1)[:, None]
        other = means[1 - group]
        self._apart = (own - other) * (2 * group - 1)[:, None]
        self._offset = features - (own + other) / 2
        self._priors = (2 * group - 1) * np.log((self._sizes - 1) / (len(labels) - self._sizes))
        self._removed = self._residuals * np.sqrt(self._sizes / (self._sizes - 1))[:, None]
        self._scatter, self._axes = np.linalg.eigh(self._residuals.T @ self._residuals)

    def log_odds(self, shrinkage: float | None) -> Scores:
        """Each subject's, from the others. With no shrinkage, flat directions are ignored."""
        learned = len(self._labels) - 1
        width = len(self._scatter)
        share = shrinkage or 0.0
        removed, apart, offset = (
            each @ self._axes for each in (self._removed, self._apart, self._offset)
        )
        trace = self._scatter.sum() - (removed**2).sum(axis=1, keepdims=True)
        diagonal = (1 - share) * self._scatter + share * trace / width
        distance = np.empty(learned + 1)
        singular = np.ones(learned + 1, np.bool_)
        if diagonal.min() > _NEGLIGIBLE:
            # Sherman and Morrison's formula.
            scaled = removed / diagonal
            left = 1 - (1 - share) * (scaled * removed).sum(axis=1)
            singular = left < _NEGLIGIBLE
            update = (scaled * apart).sum(axis=1) * (scaled * offset).sum(axis=1)
            distance = (offset * apart / diagonal).sum(axis=1)
            distance += (1 - share) * update / np.where(singular, 1, left)
        for row in np.flatnonzero(singular):
            distance[row] = self._singular(int(row))
        return np.asarray(learned * distance + self._priors)

    def _singular(self, row: int) -> float:
        """scikit-learn scales by each fold's own deviations, so here the folds share little."""
        same = self._labels == self._labels[row]
        residuals = self._residuals + np.outer(same, self._residuals[row] / (self._sizes[row] - 1))
        residuals[row] = 0
        norms = np.linalg.norm(residuals, axis=0)
        norms[norms < _NEGLIGIBLE] = np.sqrt(len(same) - 1)
        residuals /= norms
        # With G = ZZ', the pseudo-inverse of Z'Z is Z'G⁻²Z. A ridge stands in where G is singular.
        gram = residuals @ residuals.T + _NEGLIGIBLE * np.eye(len(same))
        ends = residuals @ np.stack([self._apart[row] / norms, self._offset[row] / norms], axis=1)
        first, second = np.linalg.solve(gram, ends).T
        return float(first @ second)
