"""What the folds' results say: who is ahead, by how much, and how many positives it takes."""

import itertools
import statistics
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch_training.comparison.cohort.dataset import reported_metrics
from bsiwatch_training.comparison.cohort.validation import CrossValidation
from bsiwatch_training.comparison.intervals import NO_WINNER, PairedComparison, mean_interval
from bsiwatch_training.comparison.ledger import TaskResult

AUROC_MARGINS = (0.05, 0.03, 0.02)


def cohort_report(validation: CrossValidation, results: Mapping[str, TaskResult]) -> dict[str, Any]:
    """Return the content of report.json. Its verdict is that of the largest training size."""
    dataset = validation.dataset
    plan = validation.plan
    sizes = [_summarise_size(validation, results, size) for size in validation.sizes]
    positives = int(dataset.positive.sum())
    best_auroc = sizes[-1]["models"][0]["auroc"]
    controls_per_case = int(dataset.negative.sum()) / positives
    return {
        "kind": "cohort",
        "outcome": dataset.outcome,
        "credit": dataset.credit,
        "notes": dataset.notes,
        "hourly": dataset.hourly,
        "patients": len(dataset.positive),
        "positive_patients": positives,
        "folds": plan.folds,
        "repeats": plan.repeats,
        "seed": plan.seed,
        "verdict": sizes[-1]["verdict"],
        "winner": sizes[-1]["winner"],
        "sizes": sizes,
        "shadow_mode": [
            {
                "margin": margin,
                "positive_patients": positives_needed(best_auroc, controls_per_case, margin),
            }
            for margin in AUROC_MARGINS
        ],
    }


def _summarise_size(
    validation: CrossValidation, results: Mapping[str, TaskResult], size: int
) -> dict[str, Any]:
    keys = validation.fold_keys(size)
    test_train_ratio = 1 / (validation.plan.folds - 1)

    def fold_values(model: str, metric: str) -> Scores:
        return np.array([results[key.name(model)][metric] for key in keys], np.float64)

    aurocs = {model: fold_values(model, "auroc") for model in validation.models}
    comparison = PairedComparison.of(aurocs, test_train_ratio)
    rows = []
    for model, gap in comparison.gaps.items():
        row: dict[str, Any] = {"positives": size, "model": model}
        for metric in reported_metrics(validation.dataset.hourly):
            mean = mean_interval(fold_values(model, metric), test_train_ratio)
            row |= mean.clipped(0, 1).figures(metric)
        row |= gap.figures("behind_best")
        row["tuned_to"] = statistics.mode(results[key.name(model)]["chosen"] for key in keys)
        rows.append(row)
    ranking = list(comparison.gaps)
    recipe_aurocs = {
        model: aurocs[model] for model in ranking if model in validation.dataset.recipes
    }
    servable_verdict = None
    if len(recipe_aurocs) > 1:
        servable_verdict = _verdict(PairedComparison.of(recipe_aurocs, test_train_ratio))
    return {
        "positives": size,
        "winner": comparison.winner(),
        "verdict": _verdict(comparison),
        "servable_verdict": servable_verdict,
        "models": rows,
        "differences": [
            {"first": first, "second": second}
            | mean_interval(aurocs[first] - aurocs[second], test_train_ratio).figures("auroc")
            for first, second in itertools.combinations(ranking, 2)
        ],
    }


def _verdict(comparison: PairedComparison) -> str:
    leader, *tied = comparison.leaders()
    if len(comparison.gaps) == 1:
        return f"only {leader} took part"
    if tied:
        return f"{NO_WINNER}: {leader} leads, but cannot be told from {', '.join(tied)}"
    return f"{leader} is clearly the best"


def positives_needed(auroc: float, controls_per_case: float, margin: float) -> int:
    """Return how many positive patients bring an AUROC's 95% interval within `margin` of it.

    It uses Hanley and McNeil's variance (doi:10.1148/radiology.143.1.7063747), with one score for
    each patient.
    """
    squared = auroc * auroc

    def enough(cases: int) -> bool:
        controls = max(cases * controls_per_case, 1)
        variance = auroc * (1 - auroc) + (cases - 1) * (auroc / (2 - auroc) - squared)
        variance += (controls - 1) * (2 * squared / (1 + auroc) - squared)
        return variance / (cases * controls) <= (margin / 1.96) ** 2

    return bisect_left(range(10**9), True, lo=MIN_PATIENTS, key=enough)
