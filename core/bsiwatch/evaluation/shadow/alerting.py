"""What the alert rule found and cost, with intervals that hold for a handful of episodes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from bsiwatch.evaluation.performance import (
    Figures,
    bootstrap_figures,
    rounded_interval,
    weighted_ratio,
)
from bsiwatch.evaluation.shadow.labelling import LabelledHours
from bsiwatch.evaluation.thresholds import alert_figures, alert_rate, lead_hours_by_event

ALERT_RATE = "alerts_per_100_patient_days"
ALERT_FIGURES = (
    "episodes",
    "episodes_found",
    "alerts",
    "right_alerts",
    "sensitivity",
    "ppv",
    ALERT_RATE,
    "median_lead_hours",
)


def clopper_pearson_interval(
    successes: float, trials: float, level: float = 0.95
) -> tuple[float, float]:
    """Return the exact interval of a proportion.

    A bootstrap would give an interval of no width for ten episodes that were all detected.
    """
    tail = (1 - level) / 2
    low = stats.beta.ppf(tail, successes, trials - successes + 1) if successes else 0
    high = stats.beta.ppf(1 - tail, successes + 1, trials - successes) if successes < trials else 1
    return float(low), float(high)


def median_interval(
    sorted_values: Sequence[float], level: float = 0.95, multiple: float = 1
) -> tuple[float, float]:
    """Return a confidence interval for the median, from ranks. It is NaN for too few values.

    With `multiple`, it is the interval that so many times as many similar values would give.
    """
    rank = math.ceil(
        stats.binom.ppf((1 - level) / 2, round(len(sorted_values) * multiple), 0.5) / multiple
    )
    return (sorted_values[rank - 1], sorted_values[-rank]) if rank else (math.nan, math.nan)


def sorted_lead_hours(rows: LabelledHours) -> list[float]:
    """Return the lead time of each episode that had an alert, shortest first."""
    return sorted(lead_hours_by_event(rows.truth, np.flatnonzero(rows.alerted)).values())


def alert_figures_with_intervals(rows: LabelledHours) -> Figures:
    """Return the alert figures with their counts and 95% intervals. Small counts are not hidden."""
    if not len(rows):
        return dict.fromkeys(ALERT_FIGURES)
    episodes = len(rows.episodes())
    leads = sorted_lead_hours(rows)
    _, patient_index = np.unique(rows.truth.patients, return_inverse=True)
    hours = np.bincount(patient_index)
    alerts = np.bincount(patient_index, rows.alerted)
    true_alerts = np.bincount(patient_index, rows.alerted & rows.truth.labels)
    metrics = {
        "ppv": weighted_ratio(true_alerts, alerts),
        ALERT_RATE: weighted_ratio(alerts * alert_rate(1, 1), hours),
    }
    result = bootstrap_figures(metrics, np.arange(len(hours)))
    result |= alert_figures(rows.truth, np.flatnonzero(rows.alerted))
    result |= {
        "episodes": episodes,
        "episodes_found": len(leads),
        "alerts": int(alerts.sum()),
        "right_alerts": int(true_alerts.sum()),
    }
    if episodes:
        exact = clopper_pearson_interval(len(leads), episodes)
        result["sensitivity_interval"] = rounded_interval(*exact)
    if alerts.any():
        # One patient's alerts are not independent, so the wider of the two intervals is used.
        exact = clopper_pearson_interval(true_alerts.sum(), alerts.sum())
        bounds = [*exact, *(result["ppv_interval"] or ())]
        result["ppv_interval"] = rounded_interval(min(bounds), max(bounds))
    result["median_lead_hours_interval"] = rounded_interval(*median_interval(leads))
    return result
