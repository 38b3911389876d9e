"""Each method's leave-one-out predictions on one data set, for every entry of its grid.

The folds share their work, but predict as if `estimator` were fitted again for each subject.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.builder import Integers
from bsiwatch_training.comparison.simulated.discriminant import LeaveOneOutLda

TUNING_FOLDS = 5
Parameters = dict[str, Any]


class Subjects:
    """One simulated data set, with the pairwise distances that several methods share."""

    def __init__(self, features: Scores, labels: Labels) -> None:
        self.features = features
        self.labels = labels

    @cached_property
    def squared_distances(self) -> Scores:
        return np.asarray(squareform(pdist(self.features, "sqeuclidean")))


class Method(ABC):
    """A kind of classifier on one data set, with its parameter grid and a fast leave-one-out.

    The earlier of two entries in `grid` wins a tie. Without tuning, it has only the default.
    """

    default_index = 0

    def __init__(self, subjects: Subjects, tuned: bool, trees: int, seed: int) -> None:
        self.subjects = subjects
        self.trees = trees
        self.seed = seed
        self.subject_count, self.feature_count = subjects.features.shape
        self.grid = self.full_grid() if tuned else [self.full_grid()[self.default_index]]

    @abstractmethod
    def full_grid(self) -> list[Parameters]: ...

    @abstractmethod
    def estimator(self, parameters: Parameters) -> Any:
        """Return an unfitted scikit-learn estimator."""

    @abstractmethod
    def leave_one_out(self, rows: Integers) -> Labels:
        """Predict each of these subjects from the rest of them, as (grid entry, row)."""

    @cached_property
    def loo_predictions(self) -> Labels:
        """The leave-one-out predictions for the whole data set, as (grid entry, subject)."""
        return self.leave_one_out(np.arange(self.subject_count))

    def best_index(self) -> int:
        """Return the index of the grid entry that GridSearchCV with LeaveOneOut chooses."""
        return int((self.loo_predictions != self.subjects.labels).sum(axis=1).argmin())

    def nested_choices(self) -> Integers:
        """Return, for each subject, the index of the grid entry that is best without their fold."""
        folds = np.arange(self.subject_count) % TUNING_FOLDS
        choices = np.zeros(self.subject_count, np.int64)
        if len(self.grid) == 1:
            return choices
        for fold in range(TUNING_FOLDS):
            rows = np.flatnonzero(folds != fold)
            wrong = self.leave_one_out(rows) != self.subjects.labels[rows]
            choices[folds == fold] = wrong.sum(axis=1).argmin()
        return choices

    def predict(self, grid_index: int, train_rows: Integers, features: Scores) -> Labels:
        """Fit one grid entry on `train_rows`, which may repeat, and classify `features`."""
        model = self.estimator(self.grid[grid_index])
        model.fit(self.subjects.features[train_rows], self.subjects.labels[train_rows])
        return np.asarray(model.predict(features))


class Lda(Method):
    """Linear discriminant analysis, with its shrinkage tuned."""

    # With no shrinkage it is erratic where features about equal subjects, so that comes last.
    default_index = -1

    def full_grid(self) -> list[Parameters]:
        shrunk = ({"solver": "lsqr", "shrinkage": shrinkage} for shrinkage in (0.5, 0.1, 0.9))
        return [*shrunk, {"solver": "svd", "shrinkage": None}]

    def estimator(self, parameters: Parameters) -> Any:
        return LinearDiscriminantAnalysis(**parameters)

    def leave_one_out(self, rows: Integers) -> Labels:
        lda = LeaveOneOutLda(self.subjects.features[rows], self.subjects.labels[rows])
        return np.array([lda.log_odds(parameters["shrinkage"]) > 0 for parameters in self.grid])


class PlainLda(Lda):
    """Classical linear discriminant analysis, which has nothing to tune."""

    def full_grid(self) -> list[Parameters]:
        return [super().full_grid()[self.default_index]]


class Knn(Method):
    """The k-nearest-neighbours classifier. One sort of the distances serves every k."""

    def full_grid(self) -> list[Parameters]:
        max_k = max(5, self.subject_count // 2)
        return [{"n_neighbors": k} for k in (5, 1, 3, 9, 15) if k <= max_k]

    def estimator(self, parameters: Parameters) -> Any:
        return KNeighborsClassifier(**parameters)

    def leave_one_out(self, rows: Integers) -> Labels:
        distances = self.subjects.squared_distances[np.ix_(rows, rows)]
        np.fill_diagonal(distances, np.inf)
        nearest = distances.argsort(axis=1, kind="stable")
        case_counts = self.subjects.labels[rows][nearest].cumsum(axis=1)
        k = np.array([parameters["n_neighbors"] for parameters in self.grid])
        return np.asarray(2 * case_counts[:, k - 1] > k).T


class Svm(Method):
    """A support vector machine with an RBF kernel, which every fold shares."""

    def full_grid(self) -> list[Parameters]:
        gammas = (1 / self.feature_count, 0.1 / self.feature_count)
        return [{"C": cost, "gamma": gamma} for gamma in gammas for cost in (1.0, 0.1, 10.0)]

    def estimator(self, parameters: Parameters) -> Any:
        return SVC(**parameters)

    def leave_one_out(self, rows: Integers) -> Labels:
        distances = self.subjects.squared_distances[np.ix_(rows, rows)]
        signs = 2.0 * self.subjects.labels[rows] - 1
        predictions = []
        for parameters in self.grid:
            kernel = np.exp(-parameters["gamma"] * distances)
            predictions.append(_svm_leave_one_out(kernel, signs, parameters["C"]))
        return np.array(predictions)


def _svm_leave_one_out(kernel: Scores, signs: Scores, cost: float) -> Labels:
    """Return the leave-one-out predictions, refitting only where one could change."""
    weights, intercept = _fit_svm(kernel, signs, cost)
    decisions = kernel @ weights + intercept
    # Leaving a subject out never lowers their own loss, so a wrong answer stays wrong. Leaving out
    # one that is no support vector changes nothing, provided that a free one pins the intercept.
    needs_refit = signs * decisions > -0.01
    if ((weights != 0) & (np.abs(weights) < cost)).any():
        needs_refit &= weights != 0
    fold_kernel = kernel[1:, 1:].copy()
    fold_signs = signs[1:].copy()
    for row in range(len(signs)):
        column = np.concatenate([kernel[row, :row], kernel[row, row + 1 :]])
        if needs_refit[row]:
            weights, intercept = _fit_svm(fold_kernel, fold_signs, cost)
            decisions[row] = column @ weights + intercept
        # This subject replaces the next one in the fold, so the kernel is never copied again.
        if row < len(fold_kernel):
            column[row] = kernel[row, row]
            fold_kernel[row] = column
            fold_kernel[:, row] = column
            fold_signs[row] = signs[row]
    return decisions > 0


def _fit_svm(kernel: Scores, signs: Scores, cost: float) -> tuple[Scores, float]:
    """Return each subject's signed dual weight, and the intercept."""
    svm = SVC(C=cost, kernel="precomputed").fit(kernel, signs > 0)
    weights = np.zeros(len(signs))
    weights[svm.support_] = svm.dual_coef_[0]
    return weights, svm.intercept_[0]


class Forest(Method):
    """A random forest whose out-of-bag trees serve as every leave-one-out fold's forest.

    Each tree draws one fewer than there are subjects, so those trees are distributed exactly as a
    refitted forest's. Enough are grown for each subject to have `trees` of them on average.
    """

    def full_grid(self) -> list[Parameters]:
        default = math.isqrt(self.feature_count)
        sizes = dict.fromkeys([default, max(default // 2, 1), min(2 * default, self.feature_count)])
        return [{"max_features": size} for size in sizes]

    def estimator(self, parameters: Parameters) -> Any:
        return RandomForestClassifier(self.trees, random_state=self.seed, **parameters)

    def leave_one_out(self, rows: Integers) -> Labels:
        out_of_bag, votes = self._out_of_bag_votes
        other_rows = np.setdiff1d(np.arange(self.subject_count), rows)
        usable_trees = out_of_bag[:, other_rows].all(axis=1)
        return np.asarray(votes[:, usable_trees].sum(axis=1)[:, rows] > 0)

    def nested_choices(self) -> Integers:
        """Choose, for each subject, the entry whose trees without them do best on the others."""
        out_of_bag, votes = self._out_of_bag_votes
        wrong = (out_of_bag.T.astype(np.float64) @ votes > 0) != self.subjects.labels
        wrong[:, np.eye(self.subject_count, dtype=np.bool_)] = False
        return np.asarray(wrong.sum(axis=2).argmin(axis=0))

    def predict(self, grid_index: int, train_rows: Integers, features: Scores) -> Labels:
        random = np.random.default_rng([self.seed, *train_rows])
        probabilities = np.bincount(train_rows, minlength=self.subject_count) / len(train_rows)
        bag_counts = random.multinomial(len(train_rows), probabilities, self.trees)
        return np.asarray(self._votes(self.grid[grid_index], bag_counts, features).sum(axis=0) > 0)

    @cached_property
    def _out_of_bag_votes(self) -> tuple[NDArray[np.bool_], Scores]:
        """The out-of-bag mask, as (tree, subject), and the votes, as (grid entry, tree, subject).

        A tree's vote on a subject that it drew is zero.
        """
        random = np.random.default_rng(self.seed)
        count = self.subject_count
        tree_count = round(self.trees / (1 - 1 / count) ** (count - 1))
        bag_counts = random.multinomial(count - 1, np.full(count, 1 / count), tree_count)
        out_of_bag = bag_counts == 0
        features = self.subjects.features
        votes = [self._votes(parameters, bag_counts, features) for parameters in self.grid]
        return out_of_bag, np.array(votes) * out_of_bag

    def _votes(self, parameters: Parameters, bag_counts: Integers, features: Scores) -> Scores:
        """Grow trees and return their votes on `features`, as (tree, row), positive for a case.

        `bag_counts` is how often each tree draws each subject.
        """
        tree = DecisionTreeClassifier(random_state=np.random.RandomState(self.seed), **parameters)
        # With check_input=False, a tree needs its features as float32.
        train = self.subjects.features.astype(np.float32)
        test = features.astype(np.float32)
        votes = np.empty((len(bag_counts), len(features)))
        for index, weights in enumerate(bag_counts.astype(np.float64)):
            tree.fit(train, self.subjects.labels, sample_weight=weights, check_input=False)
            votes[index] = tree.predict_proba(test, check_input=False)[:, 1]
        return votes - 0.5


METHODS: dict[str, type[Method]] = {
    "lda": Lda,
    "plain_lda": PlainLda,
    "svm": Svm,
    "forest": Forest,
    "knn": Knn,
}
