"""The drift test, of whether two groups of patients fall differently into ordered bins."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtri, xlogy

FloatArray = NDArray[np.float64]
_NEWTON_STEPS = 25


def round_significant(value: float) -> float:
    """Round to the six significant digits that are stored."""
    return float(f"{value:.6g}")


def rounded(numbers: NDArray[Any]) -> list[float]:
    return [round_significant(value) for value in numbers.tolist()]


def tolerance(numbers: FloatArray) -> FloatArray:
    """Return the margin within which two values count as equal, despite rounding."""
    return 1e-4 * np.abs(numbers) + 1e-6


def bin_edges(quantiles: FloatArray) -> list[float]:
    """Return bin edges at these quantiles.

    A value that several quantiles share gets its own bin, so that a move away from it shows in
    either direction.
    """
    values, repeats = np.unique(quantiles, return_counts=True)
    tied = values[repeats > 1]
    edges = np.concatenate([values[repeats == 1], tied - tolerance(tied), tied + tolerance(tied)])
    return sorted(set(rounded(edges)))


def normal_scores(shares: FloatArray) -> FloatArray:
    """Return where each bin's middle would lie, in standard deviations, in a normal reference."""
    return np.asarray(ndtri(np.clip(shares.cumsum(axis=-1) - shares / 2, 0.01, 0.99)))


def trend_z(recent: FloatArray, reference: FloatArray, scores: FloatArray) -> FloatArray:
    """Return an unsigned z statistic for a difference in two groups' mean score.

    Each argument is (test, bin), and the first two count patients. This is the root of the
    likelihood ratio for a logistic trend. Unlike a score test, it stays near normal far into the
    tail when bins are sparse or skewed, and it allows for the reference being a sample too.
    """
    totals = recent + reference
    share = recent.sum(axis=1, keepdims=True) / totals.sum(axis=1, keepdims=True)
    covariate = scores - np.average(scores, axis=1, weights=totals, keepdims=True)
    logits = np.full_like(covariate, np.log(share / (1 - share)))
    for _ in range(_NEWTON_STEPS):
        fitted = expit(logits)
        weights = totals * fitted * (1 - fitted) + 1e-12
        residuals = recent - totals * fitted
        centred = covariate - np.average(covariate, axis=1, weights=weights, keepdims=True)
        slope = (residuals * centred).sum(axis=1) / ((weights * centred**2).sum(axis=1) + 1e-12)
        step = (residuals.sum(axis=1) / weights.sum(axis=1))[:, None] + slope[:, None] * centred
        # Full steps overshoot when the two sets hardly overlap.
        logits += step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
    log_likelihood_ratio = xlogy(recent, expit(logits) / share) + xlogy(
        reference, expit(-logits) / (1 - share)
    )
    return np.asarray(np.sqrt(2 * np.maximum(log_likelihood_ratio.sum(axis=1), 0)))
