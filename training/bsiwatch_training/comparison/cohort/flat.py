"""Models of flat rows. Scaling, feature selection and tuning see only the rows learned from."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import r_regression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import RobustScaler, StandardScaler
from sklearn.svm import SVC

from bsiwatch.evaluation.metrics import Ranking, Scores
from bsiwatch.windows.builder import Floats
from bsiwatch_training.comparison.cohort.dataset import Examples, patient_folds, sample_rows
from bsiwatch_training.fitting.comparators import catboost_model

INNER_FOLDS = 3
TOP_FEATURES = 25
MAX_TUNING_ROWS = 4500
_BATCH = 2000


class ModelSpec(NamedTuple):
    """`make` takes one of `grid`, the number of rows, whether it is only a trial, and a seed.

    Trees choose their own features. The rest are tuned on all features and on the top ones.
    """

    make: Callable[[Any, int, bool, int], Any]
    grid: tuple[Any, ...]
    selects: bool = True
    scaled: bool = True
    most_rows: int = 24_000


def _lda(shrinkage: float, rows: int, trial: bool, seed: int) -> Any:
    return LinearDiscriminantAnalysis("lsqr", shrinkage)


def _logistic(cost: float, rows: int, trial: bool, seed: int) -> Any:
    return LogisticRegression(C=cost, max_iter=2000, tol=1e-3)


def _svm(cost: float, rows: int, trial: bool, seed: int) -> Any:
    # As a function the kernel is one matrix product, which is many times faster than libsvm's.
    return SVC(C=cost, kernel=rbf_kernel, class_weight="balanced")


def _knn(share: float, rows: int, trial: bool, seed: int) -> Any:
    """`share` is of the square root of the rows, so that a choice carries over to more of them."""
    return KNeighborsClassifier(int(np.clip(share * rows**0.5, 1, rows // 2)), algorithm="brute")


def _forest(leaf: int, rows: int, trial: bool, seed: int) -> Any:
    return RandomForestClassifier(
        30 if trial else 200,
        criterion="entropy",
        min_samples_leaf=leaf,
        max_samples=min(rows, 5000),
        random_state=seed,
    )


def _catboost(shape: tuple[int, int], rows: int, trial: bool, seed: int) -> Any:
    return catboost_model(shape[0], seed, depth=shape[1], thread_count=1)


MODELS = {
    "lda": ModelSpec(_lda, (0.5, 0.1, 0.9, 0.001)),
    "svm": ModelSpec(_svm, (1.0, 0.1, 10.0), most_rows=4500),
    "forest": ModelSpec(_forest, (10, 1, 50), selects=False),
    "knn": ModelSpec(_knn, (1.0, 0.3, 3.0, 8.0), most_rows=12_000),
    "logistic": ModelSpec(_logistic, (0.1, 1.0, 0.01, 0.001)),
    "catboost": ModelSpec(_catboost, ((500, 5), (150, 5), (300, 3)), selects=False, scaled=False),
}


class _PreparedSplit:
    """Every constant here is fitted on `learned`."""

    def __init__(self, learned: Examples, tested: Examples, seed: int) -> None:
        self.learned = learned
        self.tested = tested
        self._seed = seed
        useful = np.fmax.reduce(learned.features) > np.fmin.reduce(learned.features)
        self._raw = learned.features[:, useful], tested.features[:, useful]
        self.width = int(useful.sum())

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats]:
        """Long tails are drawn in, a missing value is the median, and the best features come first.

        Among standardised features, that is the order of a t-test, whether moderated or not.
        """
        centring = RobustScaler().fit(self._raw[0])
        learned, tested = (np.nan_to_num(np.arcsinh(centring.transform(e))) for e in self._raw)
        scaling = StandardScaler().fit(learned)
        learned = scaling.transform(learned)
        tested = scaling.transform(tested)
        order = np.argsort(-np.abs(r_regression(learned, self.learned.labels)), kind="stable")
        return learned[:, order], tested[:, order]

    def scores(self, model: ModelSpec, choice: Any, top: int | None, trial: bool) -> Scores:
        labels = self.learned.labels
        if not self.width or labels.all() or not labels.any():
            return np.zeros(len(self.tested.labels))
        learned, tested = self._scaled if model.scaled else self._raw
        rows, _ = sample_rows(labels, model.most_rows, np.random.default_rng(self._seed))
        fitted = model.make(choice, len(rows), trial, self._seed)
        fitted.fit(learned[rows, :top], labels[rows].astype(np.int64))
        batches = (tested[start : start + _BATCH, :top] for start in range(0, len(tested), _BATCH))
        if hasattr(fitted, "decision_function"):
            return np.concatenate([fitted.decision_function(each) for each in batches], dtype=float)
        return np.concatenate([fitted.predict_proba(each)[:, 1] for each in batches], dtype=float)


class Tuner:
    """The inner loop: models share its folds, which are by patient too."""

    def __init__(self, learned: Examples, tested: Examples, seed: int) -> None:
        self._outer = _PreparedSplit(learned, tested, seed)
        some = learned[sample_rows(learned.labels, MAX_TUNING_ROWS, np.random.default_rng(seed))[0]]
        _, patient = np.unique(some.patients, return_inverse=True)
        folds = patient_folds(np.bincount(patient, some.labels) > 0, INNER_FOLDS, seed)
        sides = (np.isin(patient, held) for _, held in folds)
        self._inner = [_PreparedSplit(some[~side], some[side], seed) for side in sides]

    def scores(self, name: str) -> tuple[Scores, str]:
        """The tested rows' scores by the candidate with the best inner AUROC, and its name."""
        model = MODELS[name]
        tops = [None, TOP_FEATURES][: 1 + (model.selects and self._outer.width > TOP_FEATURES)]

        def merit(candidate: tuple[Any, int | None]) -> float:
            ranks = (
                Ranking(e.tested.labels, e.scores(model, *candidate, True)) for e in self._inner
            )
            return float(np.nansum([each.auroc() for each in ranks]))

        choice, top = max(((choice, top) for top in tops for choice in model.grid), key=merit)
        return self._outer.scores(model, choice, top, False), f"{choice}, {top or 'all'} features"
