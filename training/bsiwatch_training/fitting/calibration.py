"""Calibration that can never turn a model's ranking upside down."""

import numpy as np

from bsiwatch.evaluation.metrics import Labels, Scores, calibration_line
from bsiwatch.scoring.manifest import Calibration

_FLAT = 0.01


def calibrate(labels: Labels | Scores, logits: Scores) -> Calibration:
    """A model with no skill gets a nearly flat line at the base rate."""
    slope, intercept = calibration_line(labels, logits)
    if not slope > _FLAT:
        rate = float(labels.mean())
        slope = _FLAT
        intercept = np.log(rate / (1 - rate)) - _FLAT * logits.mean()
    return Calibration(slope=slope, intercept=float(intercept))
