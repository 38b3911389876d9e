"""Drift in a unit's inputs, scores and attributions, with the patient as the unit of evidence."""

from bsiwatch.evaluation.drift.assessment import LOOKBACK_HOURS, assess_drift
from bsiwatch.evaluation.drift.baseline import (
    BASELINE_DAYS,
    Baseline,
    DriftError,
    freeze_baseline,
    read_baseline,
)
from bsiwatch.evaluation.drift.histograms import training_reference
from bsiwatch.evaluation.drift.report import (
    ALARM_KINDS,
    FEED_KINDS,
    Alarm,
    BaselineSummary,
    DriftReport,
)

__all__ = [
    "ALARM_KINDS",
    "BASELINE_DAYS",
    "FEED_KINDS",
    "LOOKBACK_HOURS",
    "Alarm",
    "Baseline",
    "BaselineSummary",
    "DriftError",
    "DriftReport",
    "assess_drift",
    "freeze_baseline",
    "read_baseline",
    "training_reference",
]
