"""The figures of a report. None comes from fewer than `MIN_PATIENTS` positive patients."""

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

MIN_PATIENTS = 10
BOOTSTRAP_RESAMPLES = 200
_MAX_UNITS = 12
Figures = dict[str, Any]
METRICS = (
    "auroc",
    "hour_matched_auroc",
    "auprc",
    "brier",
    "calibration_slope",
    "precision",
    "recall",
    "accuracy",
    "f1",
)


@dataclass(frozen=True)
class Outcomes:
    """The ground truth for each window.

    For a positive window, `event_hour` is the clock hour of the event that it precedes.
    """

    labels: Labels
    patients: NDArray[np.int64]
    hours: NDArray[np.int64]
    icu_hours: NDArray[np.int64]
    event_hour: Scores

    def __getitem__(self, rows: NDArray[Any]) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[rows] for field in fields(self)))

    def count(self) -> tuple[int, int]:
        """Return the number of patients, and the number with a positive window."""
        return len(np.unique(self.patients)), len(np.unique(self.patients[self.labels]))

    def enough(self) -> bool:
        """Return whether at least `MIN_PATIENTS` patients have each outcome."""
        negatives = len(np.unique(self.patients[~self.labels]))
        return min(self.count()[1], negatives) >= MIN_PATIENTS


def number(value: float, digits: int = 4) -> float | None:
    """Round a value for a JSON report, where NaN and infinity become None."""
    return round(float(value), digits) if math.isfinite(value) else None


def figures(
    truth: Outcomes,
    risk: Scores,
    threshold: float | None = None,
    metric_names: tuple[str, ...] = METRICS,
) -> Figures:
    """Return each metric with its 95% interval, or None for each if there are too few patients.

    A withheld (NaN) risk ranks lowest. Precision, recall, accuracy and F1 need a `threshold`.
    """
    result: Figures = dict.fromkeys([*metric_names, "positive_patients", "withheld", "mean_risk"])
    result |= {"patients": truth.count()[0], "windows": len(risk), "observed_rate": None}
    scored = ~np.isnan(risk)
    if not truth.enough() or not scored.any():
        return result
    metrics = {
        name: metric
        for name, metric in _metrics(truth, risk, threshold).items()
        if name in metric_names
    }
    result |= bootstrap_figures(metrics, truth.patients)
    if threshold is not None:
        cells = np.bincount(2 * truth.labels + (risk >= threshold), minlength=4).tolist()
        names = ("true_negative", "false_positive", "false_negative", "true_positive")
        result |= {
            "threshold": number(threshold, 6),
            "confusion": dict(zip(names, cells, strict=True)),
        }
    return result | {
        "positive_patients": truth.count()[1],
        "withheld": number(1 - scored.mean()),
        "mean_risk": number(risk[scored].mean()),
        "observed_rate": number(truth.labels[scored].mean()),
    }


def bootstrap_figures(
    metrics: Mapping[str, Callable[[Scores], float]], patients: NDArray[np.int64]
) -> Figures:
    """Return each metric's value, and its 95% interval as `NAME_interval`."""
    result: Figures = {}
    for name, bounds in patient_intervals(metrics, patients, BOOTSTRAP_RESAMPLES).items():
        result[name] = number(metrics[name](np.ones(len(patients))))
        result[f"{name}_interval"] = rounded_interval(*bounds)
    return result


def rounded_interval(low: float, high: float) -> list[float | None] | None:
    return [number(low), number(high)] if math.isfinite(low) and math.isfinite(high) else None


def weighted_ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> Callable[[Scores], float]:
    """Return the metric that divides one weighted sum of rows by another, or is NaN for 0 / 0."""
    numerators = numerator.astype(np.float64)
    denominators = denominator.astype(np.float64)

    def ratio(weights: Scores) -> float:
        total = weights @ denominators
        return float(weights @ numerators / total) if total else np.nan

    return ratio


def _metrics(
    truth: Outcomes, risk: Scores, threshold: float | None
) -> dict[str, Callable[[Scores], float]]:
    labels = truth.labels
    scored = ~np.isnan(risk)
    ranking = Ranking(labels, risk)
    logits = logit(np.clip(risk[scored], 1e-9, 1 - 1e-9))
    # Rows of nearly equal logit are pooled, so that each resample's fit is on a few hundred points.
    levels, level_index = np.unique(logits.round(2), return_inverse=True)
    # Withheld rows go to a spare cell at the end, which the fit drops.
    cells = np.full(len(risk), 2 * len(levels))
    cells[scored] = 2 * level_index + labels[scored]

    def slope(weights: Scores) -> float:
        cell_weights = np.bincount(cells, weights, 2 * len(levels) + 1)[:-1].astype(np.float64)
        total = cell_weights[::2] + cell_weights[1::2]
        return calibration_line(cell_weights[1::2] / np.maximum(total, 1e-300), levels, total).slope

    metrics: dict[str, Callable[[Scores], float]] = {
        "auroc": ranking.auroc,
        "hour_matched_auroc": MatchedRanking(labels, risk, truth.icu_hours).auroc,
        "auprc": ranking.auprc,
        "brier": weighted_ratio(np.nan_to_num(risk - labels) ** 2, scored),
        "calibration_slope": slope,
    }
    if threshold is not None:
        flagged = risk >= threshold
        metrics["precision"] = weighted_ratio(flagged & labels, flagged)
        metrics["recall"] = weighted_ratio(flagged & labels, labels)
        metrics["accuracy"] = weighted_ratio(flagged == labels, np.ones(len(labels)))
        metrics["f1"] = weighted_ratio(2 * (flagged & labels), flagged.astype(np.int64) + labels)
    return metrics


def divisions(
    age: NDArray[Any], sex: NDArray[Any], units: NDArray[Any], patients: NDArray[np.int64]
) -> dict[str, dict[str, NDArray[np.bool_]]]:
    """Return a row mask for each age band, sex and large unit. An unnamed unit is "" in `units`."""
    groups = {
        "age": {
            "Under 50": age < 50,
            "50 to 64": (age >= 50) & (age < 65),
            "65 to 79": (age >= 65) & (age < 80),
            "80 and over": age >= 80,
        },
        "sex": {"Female": sex == 0, "Male": sex == 1, "Unknown": np.isnan(sex)},
    }
    names, unit_index = np.unique(units, return_inverse=True)
    patient_unit_pairs = np.unique(patients * len(names) + unit_index)
    sizes = np.bincount(patient_unit_pairs % max(len(names), 1), minlength=len(names))
    sizes[names == ""] = 0
    largest = np.argsort(-sizes, kind="stable")[:_MAX_UNITS]
    large_units = [unit for unit in largest if sizes[unit] >= MIN_PATIENTS]
    if large_units:
        groups["unit"] = {str(names[unit]): unit_index == unit for unit in large_units}
        groups["unit"]["Other"] = ~np.isin(unit_index, large_units)
    return groups


def subgroups(
    truth: Outcomes, risk: Scores, groups: Mapping[str, NDArray[np.bool_]]
) -> dict[str, Figures]:
    """Return each group's figures, for one way of dividing the patients.

    If any group is too small to show, all counts are hidden, so that subtraction cannot reveal it.
    """
    metric_names = ("auroc", "auprc", "calibration_slope")
    by_group = {
        name: figures(truth[rows], risk[rows], None, metric_names)
        for name, rows in groups.items()
        if rows.any()
    }
    if any(group["positive_patients"] is None for group in by_group.values()):
        for group in by_group.values():
            group.update(dict.fromkeys(["patients", "windows", "positive_patients"]))
    return by_group
