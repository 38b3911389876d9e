"""The figures of a report. None comes from fewer than `FEWEST_PATIENTS` positive patients."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.bootstrap import patient_intervals
from bsiwatch.evaluation.metrics import (
    Labels,
    MatchedRanking,
    Ranking,
    Scores,
    calibration_line,
    logit,
)

FEWEST_PATIENTS = 10
BOOTSTRAP_DRAWS = 200
Figures = dict[str, Any]
METRICS = (
    *("auroc", "hour_matched_auroc", "auprc", "brier", "calibration_slope"),
    *("precision", "recall", "accuracy", "f1"),
)


@dataclass(frozen=True)
class Truth:
    """For each window. On a positive one, `event_hour` is the clock hour of what it foretells."""

    labels: Labels
    patients: NDArray[np.int64]
    hours: NDArray[np.int64]
    icu_hours: NDArray[np.int64]
    event_hour: Scores

    def __getitem__(self, rows: NDArray[Any]) -> "Truth":
        return Truth(*(getattr(self, field.name)[rows] for field in fields(self)))

    def count(self) -> tuple[int, int]:
        """How many patients there are, and how many have a positive window."""
        return len(np.unique(self.patients)), len(np.unique(self.patients[self.labels]))

    def enough(self) -> bool:
        negatives = len(np.unique(self.patients[~self.labels]))
        return min(self.count()[1], negatives) >= FEWEST_PATIENTS


def number(value: float, digits: int = 4) -> float | None:
    return round(float(value), digits) if math.isfinite(value) else None


def figures(
    truth: Truth, risk: Scores, threshold: float | None = None, wanted: tuple[str, ...] = METRICS
) -> Figures:
    """Each metric with its 95% interval, or None. A withheld (NaN) risk ranks lowest."""
    found: Figures = dict.fromkeys([*wanted, "positive_patients", "withheld", "mean_risk"])
    found |= {"patients": truth.count()[0], "windows": len(risk), "observed_rate": None}
    scored = ~np.isnan(risk)
    if not truth.enough() or not scored.any():
        return found
    metrics = {
        name: each for name, each in _metrics(truth, risk, threshold).items() if name in wanted
    }
    intervals = patient_intervals(metrics, truth.patients, BOOTSTRAP_DRAWS)
    for name, metric in metrics.items():
        ends = [number(end) for end in intervals[name]]
        found[name] = number(metric(np.ones(len(risk))))
        found[f"{name}_interval"] = None if None in ends else ends
    if threshold is not None:
        cells = np.bincount(2 * truth.labels + (risk >= threshold), minlength=4).tolist()
        names = ("true_negative", "false_positive", "false_negative", "true_positive")
        found |= {
            "threshold": number(threshold, 6),
            "confusion": dict(zip(names, cells, strict=True)),
        }
    return found | {
        "positive_patients": truth.count()[1],
        "withheld": number(1 - scored.mean()),
        "mean_risk": number(risk[scored].mean()),
        "observed_rate": number(truth.labels[scored].mean()),
    }


def _metrics(
    truth: Truth, risk: Scores, threshold: float | None
) -> dict[str, Callable[[Scores], float]]:
    labels, scored = truth.labels, ~np.isnan(risk)
    ranking, logits = Ranking(labels, risk), logit(np.clip(risk[scored], 1e-9, 1 - 1e-9))
    # Rows of nearly equal logit are pooled, so that each resample's fit is on a few hundred points.
    levels, level_of = np.unique(logits.round(2), return_inverse=True)

    def slope(weights: Scores) -> float:
        total = np.bincount(level_of, weights[scored])
        rate = np.bincount(level_of, (weights * labels)[scored]) / np.maximum(total, 1e-300)
        return calibration_line(rate, levels, np.asarray(total, np.float64)).slope

    def share(top: NDArray[Any], bottom: NDArray[Any]) -> Callable[[Scores], float]:
        above, below = top.astype(np.float64), bottom.astype(np.float64)
        return lambda weights: (
            float(weights @ above / total) if (total := weights @ below) else np.nan
        )

    metrics: dict[str, Callable[[Scores], float]] = {
        "auroc": ranking.auroc,
        "hour_matched_auroc": MatchedRanking(labels, risk, truth.icu_hours).auroc,
        "auprc": ranking.auprc,
        "brier": share(np.nan_to_num(risk - labels) ** 2, scored),
        "calibration_slope": slope,
    }
    if threshold is not None:
        flagged = risk >= threshold
        metrics["precision"] = share(flagged & labels, flagged)
        metrics["recall"] = share(flagged & labels, labels)
        metrics["accuracy"] = share(flagged == labels, np.ones(len(labels)))
        metrics["f1"] = share(2 * (flagged & labels), flagged.astype(np.int64) + labels)
    return metrics


def subgroups(
    truth: Truth, risk: Scores, groups: Mapping[str, NDArray[np.bool_]]
) -> dict[str, Figures]:
    """One way of dividing the patients. If a group is hidden, no count may give it away."""
    wanted = ("auroc", "auprc", "calibration_slope")
    found = {
        name: figures(truth[rows], risk[rows], None, wanted)
        for name, rows in groups.items()
        if rows.any()
    }
    if any(each["positive_patients"] is None for each in found.values()):
        for each in found.values():
            each.update(dict.fromkeys(["patients", "windows", "positive_patients"]))
    return found
