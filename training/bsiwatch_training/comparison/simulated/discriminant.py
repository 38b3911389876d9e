"""Linear discriminant analysis with each subject left out in turn, without fitting it again."""

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores

_NEGLIGIBLE = 1e-8  # This is the square of scikit-learn's tolerance for a singular value.


class LeaveOneOutLda:
    """The LDA of every leave-one-out fold, from one eigendecomposition.

    Leaving a subject out takes one term of rank one from the scatter within the classes.
    """

    def __init__(self, features: Scores, labels: Labels) -> None:
        self._labels = labels
        classes = labels.astype(np.int64)
        signs = 2 * classes - 1
        means = np.stack([features[~labels].mean(axis=0), features[labels].mean(axis=0)])
        sizes = np.bincount(classes)[classes].astype(np.float64)
        self._class_sizes = sizes
        self._residuals = features - means[classes]
        # Each row of these belongs to the fold that leaves that subject out.
        same_class_means = means[classes] - self._residuals / (sizes - 1)[:, None]
        other_class_means = means[1 - classes]
        self._mean_differences = (same_class_means - other_class_means) * signs[:, None]
        self._from_midpoints = features - (same_class_means + other_class_means) / 2
        self._prior_log_odds = signs * np.log((sizes - 1) / (len(labels) - sizes))
        self._downdates = self._residuals * np.sqrt(sizes / (sizes - 1))[:, None]
        self._eigenvalues, self._eigenvectors = np.linalg.eigh(self._residuals.T @ self._residuals)

    def log_odds(self, shrinkage: float | None) -> Scores:
        """Return each subject's log odds of being a case, as learned from the others.

        With no shrinkage, directions in which nothing varies are ignored.
        """
        subject_count = len(self._labels)
        feature_count = len(self._eigenvalues)
        shrinkage = shrinkage or 0.0
        downdates = self._downdates @ self._eigenvectors
        differences = self._mean_differences @ self._eigenvectors
        offsets = self._from_midpoints @ self._eigenvectors
        trace = self._eigenvalues.sum() - (downdates**2).sum(axis=1, keepdims=True)
        diagonal = (1 - shrinkage) * self._eigenvalues + shrinkage * trace / feature_count
        distances = np.empty(subject_count)
        singular = np.ones(subject_count, np.bool_)
        if diagonal.min() > _NEGLIGIBLE:
            # The Sherman-Morrison formula inverts each fold's scatter without forming it.
            scaled = downdates / diagonal
            denominators = 1 - (1 - shrinkage) * (scaled * downdates).sum(axis=1)
            singular = denominators < _NEGLIGIBLE
            update = (scaled * differences).sum(axis=1) * (scaled * offsets).sum(axis=1)
            distances = (offsets * differences / diagonal).sum(axis=1)
            distances += (1 - shrinkage) * update / np.where(singular, 1, denominators)
        for row in np.flatnonzero(singular):
            distances[row] = self._singular_distance(int(row))
        return np.asarray((subject_count - 1) * distances + self._prior_log_odds)

    def _singular_distance(self, row: int) -> float:
        """Solve one fold whose scatter is singular.

        scikit-learn scales by each fold's own deviations, so such folds can share little work.
        """
        same_class = self._labels == self._labels[row]
        mean_shift = self._residuals[row] / (self._class_sizes[row] - 1)
        residuals = self._residuals + np.outer(same_class, mean_shift)
        residuals[row] = 0
        norms = np.linalg.norm(residuals, axis=0)
        norms[norms < _NEGLIGIBLE] = np.sqrt(len(residuals) - 1)
        residuals /= norms
        # With G = ZZ', the pseudo-inverse of Z'Z is Z'G⁻²Z. A ridge stands in where G is singular.
        gram = residuals @ residuals.T + _NEGLIGIBLE * np.eye(len(residuals))
        vectors = [self._mean_differences[row] / norms, self._from_midpoints[row] / norms]
        difference, offset = np.linalg.solve(gram, residuals @ np.stack(vectors, axis=1)).T
        return float(difference @ offset)
