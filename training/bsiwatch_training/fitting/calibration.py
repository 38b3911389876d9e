"""Calibration that can never turn a model's ranking upside down."""

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores, calibration_line
from bsiwatch.scoring.manifest import Calibration

_MIN_SLOPE = 0.01


def calibrate(labels: Labels | Scores, logits: Scores) -> Calibration:
    """Fit a logistic calibration. A model with no skill gets a nearly flat one at the base rate."""
    slope, intercept = calibration_line(labels, logits)
    if not slope > _MIN_SLOPE:
        base_rate = float(labels.mean())
        slope = _MIN_SLOPE
        intercept = np.log(base_rate / (1 - base_rate)) - _MIN_SLOPE * logits.mean()
    return Calibration(slope=slope, intercept=float(intercept))
