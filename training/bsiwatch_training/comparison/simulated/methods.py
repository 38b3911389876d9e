"""Each method's leave-one-out answers on one data set, for every candidate of its grid.

They are the answers that fitting `estimator` again for each subject gives, from shared work.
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
from bsiwatch_training.comparison.simulated import discriminant

TUNING_GROUPS = 5
Parameters = dict[str, Any]


class Subjects:
    def __init__(self, features: Scores, labels: Labels) -> None:
        self.features = features
        self.labels = labels

    @cached_property
    def squared_distances(self) -> Scores:
        return np.asarray(squareform(pdist(self.features, "sqeuclidean")))


class Method(ABC):
    """The earlier of two `candidates` wins a tie. `usual` is the default's place in the grid."""

    usual = 0

    def __init__(self, subjects: Subjects, tuned: bool, trees: int, seed: int) -> None:
        self.subjects = subjects
        self.trees = trees
        self.seed = seed
        self.count, self.width = subjects.features.shape
        self.candidates = self.grid() if tuned else [self.grid()[self.usual]]

    @abstractmethod
    def grid(self) -> list[Parameters]: ...

    @abstractmethod
    def estimator(self, candidate: Parameters) -> Any:
        """An unfitted scikit-learn estimator."""

    @abstractmethod
    def leave_one_out(self, rows: Integers) -> Labels:
        """(candidate, row): each of these subjects' class, as learned from the rest of them."""

    @cached_property
    def loo_predictions(self) -> Labels:
        return self.leave_one_out(np.arange(self.count))

    def best(self) -> int:
        """What GridSearchCV with LeaveOneOut chooses."""
        return int((self.loo_predictions != self.subjects.labels).sum(axis=1).argmin())

    def nested_choices(self) -> Integers:
        """For each subject, the candidate that is best without the fifth that they are in."""
        groups = np.arange(self.count) % TUNING_GROUPS
        chosen = np.zeros(self.count, np.int64)
        for group in range(TUNING_GROUPS * (len(self.candidates) > 1)):
            rows = np.flatnonzero(groups != group)
            wrong = self.leave_one_out(rows) != self.subjects.labels[rows]
            chosen[groups == group] = wrong.sum(axis=1).argmin()
        return chosen

    def predict(self, candidate: int, learned: Integers, features: Scores) -> Labels:
        model = self.estimator(self.candidates[candidate])
        model.fit(self.subjects.features[learned], self.subjects.labels[learned])
        return np.asarray(model.predict(features))


class Lda(Method):
    # With no shrinkage it is erratic where features about equal subjects, so that loses a tie.
    usual = -1

    def grid(self) -> list[Parameters]:
        shrunk = ({"solver": "lsqr", "shrinkage": each} for each in (0.5, 0.1, 0.9))
        return [*shrunk, {"solver": "svd", "shrinkage": None}]

    def estimator(self, candidate: Parameters) -> Any:
        return LinearDiscriminantAnalysis(**candidate)

    def leave_one_out(self, rows: Integers) -> Labels:
        folds = discriminant.LeaveOneOutLda(
            self.subjects.features[rows], self.subjects.labels[rows]
        )
        return np.array([folds.log_odds(each["shrinkage"]) > 0 for each in self.candidates])


class PlainLda(Lda):
    """The classical method, which has nothing to tune."""

    def grid(self) -> list[Parameters]:
        return [super().grid()[self.usual]]


class Knn(Method):
    def grid(self) -> list[Parameters]:
        return [{"n_neighbors": k} for k in (5, 1, 3, 9, 15) if k <= max(5, self.count // 2)]

    def estimator(self, candidate: Parameters) -> Any:
        return KNeighborsClassifier(**candidate)

    def leave_one_out(self, rows: Integers) -> Labels:
        distances = self.subjects.squared_distances[np.ix_(rows, rows)]
        np.fill_diagonal(distances, np.inf)
        cases = self.subjects.labels[rows][distances.argsort(axis=1, kind="stable")].cumsum(axis=1)
        sizes = np.array([each["n_neighbors"] for each in self.candidates])
        return np.asarray(2 * cases[:, sizes - 1] > sizes).T


class Svm(Method):
    def grid(self) -> list[Parameters]:
        return [{"C": c, "gamma": g / self.width} for g in (1, 0.1) for c in (1.0, 0.1, 10.0)]

    def estimator(self, candidate: Parameters) -> Any:
        return SVC(**candidate)

    def leave_one_out(self, rows: Integers) -> Labels:
        distances = self.subjects.squared_distances[np.ix_(rows, rows)]
        signs = 2.0 * self.subjects.labels[rows] - 1
        return np.array(
            [_svm_left_out(np.exp(-e["gamma"] * distances), signs, e["C"]) for e in self.candidates]
        )


def _svm_left_out(kernel: Scores, signs: Scores, cost: float) -> Labels:
    """Only subjects whose answer could change are left out and fitted again."""
    weights, intercept = _fit_svm(kernel, signs, cost)
    decisions = kernel @ weights + intercept
    # Leaving a subject out never lowers their own loss, so a wrong answer stays wrong. Leaving out
    # one that is no support vector changes nothing, provided that a free one pins the intercept.
    doubtful = signs * decisions > -0.01
    if ((weights != 0) & (np.abs(weights) < cost)).any():
        doubtful &= weights != 0
    rest = kernel[1:, 1:].copy()
    rest_signs = signs[1:].copy()
    for row in range(len(signs)):
        column = np.concatenate([kernel[row, :row], kernel[row, row + 1 :]])
        if doubtful[row]:
            weights, intercept = _fit_svm(rest, rest_signs, cost)
            decisions[row] = column @ weights + intercept
        if row < len(rest):  # they take the next subject's place, so the kernel is never copied
            column[row] = kernel[row, row]
            rest[row] = rest[:, row] = column
            rest_signs[row] = signs[row]
    return decisions > 0


def _fit_svm(kernel: Scores, signs: Scores, cost: float) -> tuple[Scores, float]:
    """Each subject's signed dual weight, and the intercept."""
    svm = SVC(C=cost, kernel="precomputed").fit(kernel, signs > 0)
    weights = np.zeros(len(signs))
    weights[svm.support_] = svm.dual_coef_[0]
    return weights, svm.intercept_[0]


class Forest(Method):
    """One forest serves every fold: the trees that did not draw a subject never saw them.

    Each tree draws one fewer than there are subjects, so those trees are distributed exactly as a
    refitted forest's. Enough are grown for each subject to have `trees` of them on average.
    """

    def grid(self) -> list[Parameters]:
        usual = math.isqrt(self.width)
        sizes = dict.fromkeys([usual, max(usual // 2, 1), min(2 * usual, self.width)])
        return [{"max_features": size} for size in sizes]

    def estimator(self, candidate: Parameters) -> Any:
        return RandomForestClassifier(self.trees, random_state=self.seed, **candidate)

    def leave_one_out(self, rows: Integers) -> Labels:
        unseen, votes = self._out_of_bag_votes
        without = unseen[:, np.setdiff1d(np.arange(self.count), rows)].all(axis=1)
        return np.asarray(votes[:, without].sum(axis=1)[:, rows] > 0)

    def nested_choices(self) -> Integers:
        """Each subject's own: the candidate whose trees without them do best on the others."""
        unseen, votes = self._out_of_bag_votes
        wrong = (unseen.T.astype(np.float64) @ votes > 0) != self.subjects.labels
        wrong[:, np.eye(self.count, dtype=np.bool_)] = False
        return np.asarray(wrong.sum(axis=2).argmin(axis=0))

    def predict(self, candidate: int, learned: Integers, features: Scores) -> Labels:
        random = np.random.default_rng([self.seed, *learned])
        chances = np.bincount(learned, minlength=self.count) / len(learned)
        drawn = random.multinomial(len(learned), chances, self.trees)
        return np.asarray(self._votes(self.candidates[candidate], drawn, features).sum(axis=0) > 0)

    @cached_property
    def _out_of_bag_votes(self) -> tuple[NDArray[np.bool_], Scores]:
        """Whom each tree did not draw, and (candidate, tree, subject) its votes on them."""
        random = np.random.default_rng(self.seed)
        count = self.count
        grown = round(self.trees / (1 - 1 / count) ** (count - 1))
        drawn = random.multinomial(count - 1, np.full(count, 1 / count), grown)
        votes = [self._votes(each, drawn, self.subjects.features) for each in self.candidates]
        return drawn == 0, np.array(votes) * (drawn == 0)

    def _votes(self, candidate: Parameters, drawn: Integers, features: Scores) -> Scores:
        """(tree, row), positive for a case. `drawn` is how often each tree drew each subject."""
        tree = DecisionTreeClassifier(random_state=np.random.RandomState(self.seed), **candidate)
        # With check_input=False, a tree needs its features as float32.
        learned = self.subjects.features.astype(np.float32)
        asked = features.astype(np.float32)
        votes = np.empty((len(drawn), len(features)))
        for place, weights in enumerate(drawn.astype(np.float64)):
            tree.fit(learned, self.subjects.labels, weights, check_input=False)
            votes[place] = tree.predict_proba(asked, check_input=False)[:, 1]
        return votes - 0.5


METHODS: dict[str, type[Method]] = {
    "lda": Lda,
    "plain_lda": PlainLda,
    "svm": Svm,
    "forest": Forest,
    "knn": Knn,
}
