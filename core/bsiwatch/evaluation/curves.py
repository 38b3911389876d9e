"""Curves as a few binned points, so that a report holds no patient's score."""

import numpy as np

from bsiwatch.evaluation.metrics import Ranking, Scores
from bsiwatch.evaluation.performance import MIN_PATIENTS, Outcomes, number

Points = list[list[float | None]]
_CURVE_FLAGGED_SHARES = np.concatenate([np.geomspace(0.002, 0.1, 20), np.linspace(0.125, 1, 36)])


def discrimination_curves(truth: Outcomes, risk: Scores) -> dict[str, Points]:
    """ROC as (false positive rate, sensitivity), and precision-recall as (recall, precision)."""
    found, false = (np.cumsum(each[::-1]) for each in Ranking(truth.labels, risk).counts())
    shares = _CURVE_FLAGGED_SHARES[_CURVE_FLAGGED_SHARES * truth.count()[0] >= MIN_PATIENTS]
    places = np.unique(np.searchsorted(found + false, shares * len(risk)).clip(max=len(found) - 1))
    found, false, recall = found[places], false[places], found[places] / found[-1]
    return {
        "roc": [[0, 0], *_points(false / (~truth.labels).sum(), recall)],
        "precision_recall": _points(recall, found / (found + false)),
    }


def calibration_curve(truth: Outcomes, risk: Scores) -> Points:
    """(mean risk, observed rate) in up to ten bins of equal size."""
    order = np.argsort(risk)[: (~np.isnan(risk)).sum()]
    bins = np.array_split(order, int(np.clip(truth.count()[1] // 5, 2, 10)))
    shown = [rows for rows in bins if truth[rows].count()[0] >= MIN_PATIENTS]
    return [[number(risk[rows].mean()), number(truth.labels[rows].mean())] for rows in shown]


def decision_curves(truth: Outcomes, risk: Scores) -> dict[str, Points]:
    """(threshold, net benefit) of acting on the model, and of acting on everyone."""
    rate = truth.labels.mean()
    thresholds = np.linspace(0, min(6 * rate, 0.8), 31)
    odds = thresholds / (1 - thresholds)
    flagged = [risk >= threshold for threshold in thresholds]
    found = np.array([(each & truth.labels).mean() for each in flagged])
    false = np.array([each.mean() for each in flagged]) - found
    return {
        "model": _points(thresholds, found - false * odds),
        "everyone": _points(thresholds, rate - (1 - rate) * odds),
    }


def _points(xs: Scores, ys: Scores) -> Points:
    return [[number(x, 5), number(y, 5)] for x, y in zip(xs, ys, strict=True)]
