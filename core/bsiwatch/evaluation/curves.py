"""Curves as a few binned points, so that a report holds no patient's score."""

import numpy as np

from bsiwatch.evaluation.metrics import Ranking, Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS, Outcomes, number

Points = list[list[float | None]]
_CURVE_FLAGGED_SHARES = np.concatenate([np.geomspace(0.002, 0.1, 20), np.linspace(0.125, 1, 36)])


def discrimination_curves(truth: Outcomes, risk: Scores) -> dict[str, Points]:
    """Return ROC points as (false positive rate, sensitivity), and (recall, precision) points."""
    positives, negatives = Ranking(truth.labels, risk).counts()
    true_positives = np.cumsum(positives[::-1])
    false_positives = np.cumsum(negatives[::-1])
    flagged = true_positives + false_positives
    shares = _CURVE_FLAGGED_SHARES[_CURVE_FLAGGED_SHARES * truth.count()[0] >= MIN_PATIENTS]
    cutoffs = np.unique(np.searchsorted(flagged, shares * len(risk)).clip(max=len(flagged) - 1))
    recall = true_positives[cutoffs] / true_positives[-1]
    return {
        "roc": [[0, 0], *_points(false_positives[cutoffs] / (~truth.labels).sum(), recall)],
        "precision_recall": _points(recall, true_positives[cutoffs] / flagged[cutoffs]),
    }


def calibration_curve(truth: Outcomes, risk: Scores) -> Points:
    """Return (mean risk, observed rate) in up to ten equal bins, without withheld scores."""
    order = np.argsort(risk)[: (~np.isnan(risk)).sum()]
    bins = np.array_split(order, int(np.clip(truth.count()[1] // 5, 2, 10)))
    shown = [rows for rows in bins if truth[rows].count()[0] >= MIN_PATIENTS]
    return [[number(risk[rows].mean()), number(truth.labels[rows].mean())] for rows in shown]


def decision_curves(truth: Outcomes, risk: Scores) -> dict[str, Points]:
    """Return (threshold, net benefit) for acting on the model, and for acting on everyone."""
    prevalence = truth.labels.mean()
    thresholds = np.linspace(0, min(6 * prevalence, 0.8), 31)
    odds = thresholds / (1 - thresholds)
    flagged = [risk >= threshold for threshold in thresholds]
    true_positives = np.array([(mask & truth.labels).mean() for mask in flagged])
    false_positives = np.array([mask.mean() for mask in flagged]) - true_positives
    return {
        "model": _points(thresholds, true_positives - false_positives * odds),
        "everyone": _points(thresholds, prevalence - (1 - prevalence) * odds),
    }


def _points(xs: Scores, ys: Scores) -> Points:
    return [[number(x, 5), number(y, 5)] for x, y in zip(xs, ys, strict=True)]
