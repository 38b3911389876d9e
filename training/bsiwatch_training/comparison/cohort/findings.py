"""What the folds' results say: who is ahead, by how much, and how many positives it takes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS
from bsiwatch_training.comparison.cohort.validation import CrossValidation
from bsiwatch_training.comparison.intervals import NO_WINNER, PairedComparison, mean_interval
from bsiwatch_training.comparison.ledger import TaskResult

MARGINS = (0.05, 0.03, 0.02)


def cohort_report(validation: CrossValidation, results: Mapping[str, TaskResult]) -> dict[str, Any]:
    dataset = validation.dataset
    protocol = validation.protocol
    sizes = [_at_size(validation, results, size) for size in validation.sizes]
    positives = int(dataset.positive.sum())
    patients = len(dataset.positive)
    best = sizes[-1]["models"][0]["auroc"]
    controls = int(dataset.negative.sum()) / positives
    return {
        "kind": "cohort",
        "outcome": dataset.outcome,
        "credit": dataset.credit,
        "notes": dataset.notes,
        "hourly": dataset.hourly,
        "patients": patients,
        "positive_patients": positives,
        "folds": protocol.folds,
        "repeats": protocol.repeats,
        "seed": protocol.seed,
        "verdict": sizes[-1]["verdict"],
        "winner": sizes[-1]["winner"],
        "sizes": sizes,
        "shadow_mode": [
            {"margin": each, "positive_patients": positives_needed(best, controls, each)}
            for each in MARGINS
        ],
    }


def _at_size(
    validation: CrossValidation, results: Mapping[str, TaskResult], size: int
) -> dict[str, Any]:
    cells = validation.cells(size)
    overlap = 1 / (validation.protocol.folds - 1)

    def values(model: str, metric: str) -> Scores:
        return np.array([results[cell.name(model)][metric] for cell in cells], np.float64)

    aurocs = {model: values(model, "auroc") for model in validation.models}
    contest = PairedComparison.of(aurocs, overlap)
    rows = []
    for model, behind in contest.behind.items():
        row: dict[str, Any] = {"positives": size, "model": model}
        for metric in ("auroc", *["hour_matched_auroc"] * validation.dataset.hourly, "auprc"):
            row |= mean_interval(values(model, metric), overlap).clipped(0, 1).figures(metric)
        chosen = Counter(results[cell.name(model)]["chosen"] for cell in cells)
        rows.append(
            row | behind.figures("behind_best") | {"tuned_to": max(chosen, key=chosen.__getitem__)}
        )
    order = list(contest.behind)
    recipes = {each: aurocs[each] for each in order if each in validation.dataset.recipes}
    return {
        "positives": size,
        "winner": contest.winner(),
        "verdict": _verdict(contest),
        "servable_verdict": _verdict(PairedComparison.of(recipes, overlap))
        if len(recipes) > 1
        else None,
        "models": rows,
        "differences": [
            {"first": first, "second": second}
            | mean_interval(aurocs[first] - aurocs[second], overlap).figures("auroc")
            for place, first in enumerate(order, 1)
            for second in order[place:]
        ],
    }


def _verdict(contest: PairedComparison) -> str:
    leader, *level = contest.leaders()
    if len(contest.behind) == 1:
        return f"only {leader} took part"
    if level:
        return f"{NO_WINNER}: {leader} leads, but cannot be told from {', '.join(level)}"
    return f"{leader} is clearly the best"


def positives_needed(auroc: float, controls_each: float, margin: float) -> int:
    """The positive patients at which an AUROC's 95% interval is within `margin` of it.

    By Hanley and McNeil's variance (doi:10.1148/radiology.143.1.7063747), one score a patient.
    """

    def enough(cases: int) -> bool:
        controls = max(cases * controls_each, 1)
        a = auroc
        variance = a * (1 - a) + (cases - 1) * (a / (2 - a) - a * a)
        variance += (controls - 1) * (2 * a * a / (1 + a) - a * a)
        return variance / (cases * controls) <= (margin / 1.96) ** 2

    return bisect_left(range(10**9), True, lo=MIN_PATIENTS, key=enough)
