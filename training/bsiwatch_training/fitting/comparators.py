"""Simpler models, fitted on the same patients, for a bundle to be judged beside."""

from collections.abc import Callable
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
from bsiwatch_training.recipes.features import mean_features, timing_features, trend_features

_MAX_NEGATIVES = 80_000
Features = Callable[[Windows], Floats]


def catboost_model(trees: int, seed: int, **others: object) -> Any:
    return CatBoostClassifier(
        iterations=trees,
        learning_rate=0.05,
        rsm=0.2,
        border_count=32,
        l2_leaf_reg=100,
        random_seed=seed,
        verbose=False,
        allow_writing_files=False,
        **others,
    )


def fit_comparators(
    cohort: Cohort, rows: Integers, seed: int, progress: Progress
) -> dict[str, Comparator]:
    random = np.random.default_rng(seed)
    labels = cohort.truth.labels
    share = min(1.0, _MAX_NEGATIVES / (~labels[rows]).sum())
    drawn = rows[labels[rows] | (random.random(len(rows)) < share)]
    # Their thresholds come from a plain sample, in which positives are as rare as they really are.
    usual = cohort.timeline.windows(random.permutation(rows)[:10_000])
    trees = min(600, 150 + cohort.truth[rows].count()[1])

    def linear() -> Any:
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        return make_pipeline(imputer, StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))

    plans: dict[str, tuple[Features, Any]] = {
        "CatBoost on means": (mean_features, catboost_model(trees, seed)),
        "CatBoost on trends": (trend_features, catboost_model(trees, seed)),
        "Logistic regression": (mean_features, linear()),
        TIMING_ALONE: (timing_features, catboost_model(trees, seed)),
    }
    if "temperature" in cohort.builder.variables:
        column = cohort.builder.variables.index("temperature")
        plans["Fever alone"] = (lambda w: np.fmax.reduce(w.values[:, [column]], axis=2), linear())

    fitted = {}
    with progress("Fitting comparators", len(plans)) as advance:
        for name, (features, model) in plans.items():
            examples = np.concatenate(
                [features(windows) for _, windows in cohort.batches(drawn, 256)]
            )
            if (
                len(np.unique(np.nan_to_num(examples[:2000]), axis=0)) > 1
            ):  # or nothing can be learned
                risk = _risk(features, model.fit(examples, labels[drawn].astype(int)), share)
                fitted[name] = Comparator(risk, risk(usual))
            advance(1)
    return fitted


def _risk(features: Features, model: Any, share: float) -> Callable[[Windows], Scores]:
    def risk(windows: Windows) -> Scores:
        chances = model.predict_proba(features(windows)).astype(np.float64).clip(1e-9)
        return sigmoid(np.log(chances[:, 1] / chances[:, 0] * share))

    return risk
