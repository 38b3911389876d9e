"""Discrimination and calibration. A NaN score is a withheld one, and ranks below all others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.bool_]
Scores = NDArray[np.float64]


class CalibrationLine(NamedTuple):
    """The logistic regression of the outcome on a model's logit. A perfect model has (1, 0)."""

    slope: float
    intercept: float


def logit(risk: Scores) -> Scores:
    return np.asarray(np.log(risk) - np.log1p(-risk))


def sigmoid(logits: Scores) -> Scores:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


class Ranking:
    """Rows sorted once by score, so that many reweightings of them cost one pass each."""

    def __init__(self, labels: Labels, scores: Scores) -> None:
        distinct, level = np.unique(np.nan_to_num(scores, nan=-np.inf), return_inverse=True)
        # A row's cell is twice its score's rank plus its label, so one bincount totals each class.
        self._cells = level * 2 + labels
        self._size = len(distinct) * 2
        # Neither area depends on the order among the negatives that lie between two positives, so
        # they are pooled. With a rare outcome, that makes each resample several times faster.
        has_positive = np.bincount(level, labels, len(distinct)) > 0
        self._pooled = (2 * np.cumsum(has_positive) - has_positive)[level] * 2 + labels
        self._pooled_size = 4 * int(has_positive.sum()) + 2

    def counts(self) -> tuple[Scores, Scores]:
        """Return the positives and the negatives at each distinct score, lowest first."""
        return _class_totals(self._cells, None, self._size)

    def auroc(self, weights: Scores | None = None) -> float:
        positives, negatives = _class_totals(self._pooled, weights, self._pooled_size)
        pairs = positives.sum() * negatives.sum()
        if pairs == 0:
            return np.nan
        return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs)

    def auprc(self, weights: Scores | None = None) -> float:
        """Return the average precision, or NaN with no positive."""
        positives, negatives = _class_totals(self._pooled, weights, self._pooled_size)
        if not positives.any():
            return np.nan
        # Precision accumulates from the highest score down.
        positives = positives[::-1]
        negatives = negatives[::-1]
        has_positive = positives > 0
        flagged = np.cumsum(positives + negatives)[has_positive]
        precision = np.cumsum(positives)[has_positive] / flagged
        return float(positives[has_positive] @ precision / positives.sum())


def _class_totals(
    cells: NDArray[np.int64], weights: Scores | None, size: int
) -> tuple[Scores, Scores]:
    totals = np.bincount(cells, weights, size)
    return totals[1::2].astype(np.float64), totals[::2].astype(np.float64)


class MatchedRanking:
    """A ranking that compares only rows of the same stratum, such as the same ICU hour."""

    def __init__(self, labels: Labels, scores: Scores, strata: NDArray[np.int64]) -> None:
        order = np.argsort(strata, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
        self._strata = [
            (rows, labels[rows], Ranking(labels[rows], scores[rows]))
            for rows in groups
            if labels[rows].any()
        ]

    def auroc(self, weights: Scores | None = None) -> float:
        """Return the mean AUROC of the strata with both outcomes, weighted by their positives."""
        total = 0.0
        positives = 0.0
        for rows, labels, ranking in self._strata:
            row_weights = np.ones(len(rows)) if weights is None else weights[rows]
            auroc = ranking.auroc(row_weights)
            if not np.isnan(auroc):
                total += auroc * row_weights[labels].sum()
                positives += row_weights[labels].sum()
        return total / positives if positives else np.nan


def calibration_line(
    labels: Labels | Scores, logits: Scores, weights: Scores | None = None
) -> CalibrationLine:
    """Fit the calibration line by Newton's method. It is NaN if only one outcome occurs.

    `labels` may be probabilities, as for pooled rows.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    design = np.stack([logits, np.ones(len(logits))])
    prevalence = np.average(labels, weights=weights) if weights.any() else 0.0
    if prevalence in (0, 1):
        return CalibrationLine(np.nan, np.nan)

    def loss(line: Scores) -> float:
        fitted = line @ design
        return float(weights @ (np.logaddexp(0, fitted) - labels * fitted))

    line = np.array([0.0, np.log(prevalence / (1 - prevalence))])
    best_loss = loss(line)
    for _ in range(100):
        risk = sigmoid(line @ design)
        hessian = (design * (weights * risk * (1 - risk))) @ design.T
        step = np.linalg.lstsq(hessian, design @ (weights * (labels - risk)))[0]
        # A full Newton step overshoots when the outcome is rare.
        step_loss = loss(line + step)
        while step_loss > best_loss and np.abs(step).max() > 1e-8:
            step /= 2
            step_loss = loss(line + step)
        line = line + step
        best_loss = step_loss
        if np.abs(step).max() < 1e-6:
            break
    return CalibrationLine(float(line[0]), float(line[1]))
