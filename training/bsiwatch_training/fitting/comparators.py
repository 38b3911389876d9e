"""Baseline models, fitted on the same patients as a bundle, for its report to compare it with."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from catboost import CatBoostClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bsiwatch.evaluation.metrics import Scores, sigmoid
from bsiwatch.windows.builder import Floats, Integers, Windows
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.evaluation.report import TIMING_ALONE, Comparator
from bsiwatch_training.progress import Progress
from bsiwatch_training.recipes.features import (
    FEATURE_BATCH_SIZE,
    mean_features,
    timing_features,
    trend_features,
)

_MAX_NEGATIVES = 80_000
_MAX_THRESHOLD_ROWS = 10_000
FeatureExtractor = Callable[[Windows], Floats]


def catboost_model(trees: int, seed: int, **parameters: object) -> Any:
    return CatBoostClassifier(
        iterations=trees,
        learning_rate=0.05,
        rsm=0.2,
        border_count=32,
        l2_leaf_reg=100,
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
        **parameters,
    )


def _logistic_model() -> Any:
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    return make_pipeline(imputer, StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))


def fit_comparators(
    cohort: Cohort, rows: Integers, seed: int, progress: Progress
) -> dict[str, Comparator]:
    """Fit each baseline on all positives and a sample of the negatives, and return them by name.

    A baseline whose features do not vary has nothing to learn from, and is left out.
    """
    random = np.random.default_rng(seed)
    labels = cohort.truth.labels
    negative_rate = min(1.0, _MAX_NEGATIVES / (~labels[rows]).sum())
    train_rows = rows[labels[rows] | (random.random(len(rows)) < negative_rate)]
    # Their thresholds come from a plain sample, in which positives are as rare as they really are.
    threshold_windows = cohort.timeline.windows(random.permutation(rows)[:_MAX_THRESHOLD_ROWS])
    _, positives = cohort.truth[rows].count()
    trees = min(600, 150 + positives)

    baselines: dict[str, tuple[FeatureExtractor, Any]] = {
        "CatBoost on means": (mean_features, catboost_model(trees, seed)),
        "CatBoost on trends": (trend_features, catboost_model(trees, seed)),
        "Logistic regression": (mean_features, _logistic_model()),
        TIMING_ALONE: (timing_features, catboost_model(trees, seed)),
    }
    if "temperature" in cohort.builder.variables:
        column = cohort.builder.variables.index("temperature")
        baselines["Fever alone"] = (
            lambda windows: np.fmax.reduce(windows.values[:, [column]], axis=2),
            _logistic_model(),
        )

    comparators = {}
    with progress("Fitting comparators", len(baselines)) as advance:
        for name, (extract, model) in baselines.items():
            features = np.concatenate(
                [extract(windows) for _, windows in cohort.batches(train_rows, FEATURE_BATCH_SIZE)]
            )
            distinct_rows = np.unique(np.nan_to_num(features[:2000]), axis=0)
            if len(distinct_rows) > 1:
                model.fit(features, labels[train_rows].astype(int))
                predict = partial(_predict, model, extract, negative_rate)
                comparators[name] = Comparator(predict, predict(threshold_windows))
            advance(1)
    return comparators


def _predict(
    model: Any, extract: FeatureExtractor, negative_rate: float, windows: Windows
) -> Scores:
    """Return the model's risks, with the odds corrected for the sampling of negatives."""
    probabilities = model.predict_proba(extract(windows)).astype(np.float64).clip(1e-9)
    return sigmoid(np.log(probabilities[:, 1] / probabilities[:, 0] * negative_rate))
