"""Classifiers of tabular rows. Scaling, feature selection and tuning see only the training rows."""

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
_PREDICT_BATCH_SIZE = 2000


class ModelSpec(NamedTuple):
    """How to build and tune one kind of classifier.

    `build` takes a value of `grid`, the number of rows, whether the fit is only for tuning, and a
    seed. With `selects_features`, it is tuned both on all features and on the top ones. Trees
    choose their own features, so they do without.
    """

    build: Callable[[Any, int, bool, int], Any]
    grid: tuple[Any, ...]
    selects_features: bool = True
    scaled: bool = True
    max_rows: int = 24_000


def _lda(shrinkage: float, rows: int, tuning: bool, seed: int) -> Any:
    return LinearDiscriminantAnalysis("lsqr", shrinkage)


def _logistic(cost: float, rows: int, tuning: bool, seed: int) -> Any:
    return LogisticRegression(C=cost, max_iter=2000, tol=1e-3)


def _svm(cost: float, rows: int, tuning: bool, seed: int) -> Any:
    # As a function the kernel is one matrix product, which is many times faster than libsvm's.
    return SVC(C=cost, kernel=rbf_kernel, class_weight="balanced")


def _knn(factor: float, rows: int, tuning: bool, seed: int) -> Any:
    # k is a multiple of the square root of the rows, so that a tuned value carries over to more.
    return KNeighborsClassifier(int(np.clip(factor * rows**0.5, 1, rows // 2)), algorithm="brute")


def _forest(leaf_size: int, rows: int, tuning: bool, seed: int) -> Any:
    return RandomForestClassifier(
        30 if tuning else 200,
        criterion="entropy",
        min_samples_leaf=leaf_size,
        max_samples=min(rows, 5000),
        random_state=seed,
    )


def _catboost(shape: tuple[int, int], rows: int, tuning: bool, seed: int) -> Any:
    trees, depth = shape
    return catboost_model(trees, seed, depth=depth, thread_count=1)


MODELS = {
    "lda": ModelSpec(_lda, (0.5, 0.1, 0.9, 0.001)),
    "svm": ModelSpec(_svm, (1.0, 0.1, 10.0), max_rows=4500),
    "forest": ModelSpec(_forest, (10, 1, 50), selects_features=False),
    "knn": ModelSpec(_knn, (1.0, 0.3, 3.0, 8.0), max_rows=12_000),
    "logistic": ModelSpec(_logistic, (0.1, 1.0, 0.01, 0.001)),
    "catboost": ModelSpec(
        _catboost, ((500, 5), (150, 5), (300, 3)), selects_features=False, scaled=False
    ),
}


class _PreparedSplit:
    """Training and test examples, with preprocessing that is fitted on the training ones alone."""

    def __init__(self, train: Examples, test: Examples, seed: int) -> None:
        self.train = train
        self.test = test
        self._seed = seed
        varies = np.fmax.reduce(train.features) > np.fmin.reduce(train.features)
        self._raw = train.features[:, varies], test.features[:, varies]
        self.feature_count = int(varies.sum())

    @cached_property
    def _scaled(self) -> tuple[Floats, Floats]:
        """The standardised training and test features, with the most informative first.

        Long tails are compressed, and a missing value becomes the median. Among standardised
        features, the order by correlation is that of a t-test, whether moderated or not.
        """
        robust = RobustScaler().fit(self._raw[0])
        train, test = (np.nan_to_num(np.arcsinh(robust.transform(side))) for side in self._raw)
        standard = StandardScaler().fit(train)
        train = standard.transform(train)
        test = standard.transform(test)
        order = np.argsort(-np.abs(r_regression(train, self.train.labels)), kind="stable")
        return train[:, order], test[:, order]

    def scores(self, spec: ModelSpec, value: Any, top: int | None, tuning: bool) -> Scores:
        """Fit one grid value on the `top` features, and score the test rows.

        The scores are all zero if there is nothing to learn from.
        """
        labels = self.train.labels
        if not self.feature_count or labels.all() or not labels.any():
            return np.zeros(len(self.test.labels))
        train, test = self._scaled if spec.scaled else self._raw
        rows, _ = sample_rows(labels, spec.max_rows, np.random.default_rng(self._seed))
        model = spec.build(value, len(rows), tuning, self._seed)
        model.fit(train[rows, :top], labels[rows].astype(np.int64))
        starts = range(0, len(test), _PREDICT_BATCH_SIZE)
        batches = (test[start : start + _PREDICT_BATCH_SIZE, :top] for start in starts)
        if hasattr(model, "decision_function"):
            return np.concatenate(
                [model.decision_function(batch) for batch in batches], dtype=float
            )
        return np.concatenate([model.predict_proba(batch)[:, 1] for batch in batches], dtype=float)


class Tuner:
    """The inner loop of nested cross-validation. All models share its folds, by patient."""

    def __init__(self, train: Examples, test: Examples, seed: int) -> None:
        self._outer = _PreparedSplit(train, test, seed)
        rows, _ = sample_rows(train.labels, MAX_TUNING_ROWS, np.random.default_rng(seed))
        sample = train[rows]
        _, patients = np.unique(sample.patients, return_inverse=True)
        folds = patient_folds(np.bincount(patients, sample.labels) > 0, INNER_FOLDS, seed)
        masks = (np.isin(patients, held_out) for _, held_out in folds)
        self._inner = [_PreparedSplit(sample[~mask], sample[mask], seed) for mask in masks]

    def scores(self, name: str) -> tuple[Scores, str]:
        """Tune a model by inner AUROC, and return its test scores and what it was tuned to."""
        spec = MODELS[name]
        tops: list[int | None] = [None]
        if spec.selects_features and self._outer.feature_count > TOP_FEATURES:
            tops.append(TOP_FEATURES)

        def total_auroc(option: tuple[Any, int | None]) -> float:
            aurocs = [
                Ranking(split.test.labels, split.scores(spec, *option, tuning=True)).auroc()
                for split in self._inner
            ]
            return float(np.nansum(aurocs))

        value, top = max(((value, top) for top in tops for value in spec.grid), key=total_auroc)
        scores = self._outer.scores(spec, value, top, tuning=False)
        return scores, f"{value}, {top or 'all'} features"
