"""What each threshold would find, and what it would cost in alerts."""

from collections.abc import Sequence

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Figures, Outcomes, number
from bsiwatch.scoring.alerts import AlertRule, HourlyCourse, alert_rows
from bsiwatch.scoring.manifest import Threshold
from bsiwatch.windows.builder import Integers

FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
# These reach further at both ends, so that small and large alert budgets can be met.
HOURLY_SHARES = (0.002, 0.005, *FLAGGED_SHARES, 0.4)
# The threshold at which a report gives precision, recall, accuracy and F1.
REPORTED_SHARE = 0.1


def alert_rate(alerts: int, hours: int) -> float:
    """Return the alerts per 100 patient-days, given patient-hours."""
    return alerts / hours * 2400


def choose_thresholds(risk: Scores, course: HourlyCourse | None = None) -> list[Threshold]:
    """Return the risk thresholds that flag fixed shares of the windows.

    They depend on no label, so a model's own training windows can set them. With the `course` of
    hourly rows, each also gets the rate at which the alert rule fires.
    """
    thresholds = []
    for share in FLAGGED_SHARES if course is None else HOURLY_SHARES:
        cutoff = float(np.nanquantile(risk, 1 - share))
        rate = None
        if course is not None:
            alerts = alert_rows(AlertRule(cutoff), course, risk)
            rate = round(alert_rate(len(alerts), len(risk)), 3)
        thresholds.append(Threshold(flagged=share, risk=cutoff, alerts_per_100_patient_days=rate))
    return thresholds


def threshold_table(
    truth: Outcomes, risk: Scores, thresholds: Sequence[Threshold], course: HourlyCourse | None
) -> list[Figures]:
    """Return the alert figures at each threshold.

    Hourly windows have a `course`, and go through the alert rule. Any other is one decision.
    """
    table = []
    for threshold in thresholds:
        if course is None:
            alerts = np.flatnonzero(risk >= threshold.risk)
        else:
            alerts = alert_rows(AlertRule(threshold.risk), course, risk)
        row = {"flagged_in_training": threshold.flagged, "risk": number(threshold.risk, 6)}
        row |= alert_figures(truth, alerts)
        if course is None:
            row["alerts_per_100_patient_days"] = None
        table.append(row)
    return table


def lead_hours_by_event(truth: Outcomes, alerts: Integers) -> dict[tuple[int, float], float]:
    """Return the hours from the first alert to each (patient, event hour) that had an alert.

    An alert counts for an event if its row is one of that event's positive hours.
    """
    true_alerts = truth[alerts[truth.labels[alerts]]]
    leads: dict[tuple[int, float], float] = {}
    for patient, event, hour in zip(
        true_alerts.patients, true_alerts.event_hour, true_alerts.hours, strict=True
    ):
        leads.setdefault((patient, event), event - hour - 1)
    return leads


def alert_figures(truth: Outcomes, alerts: Integers) -> Figures:
    """Return the sensitivity by event, PPV, rate and median lead of the alerts at these rows."""
    positive = truth[truth.labels]
    leads = list(lead_hours_by_event(truth, alerts).values())
    events = len(set(zip(positive.patients, positive.event_hour, strict=True)))
    return {
        "sensitivity": number(len(leads) / events) if events else None,
        "ppv": number(truth.labels[alerts].mean()) if len(alerts) else None,
        "alerts_per_100_patient_days": number(alert_rate(len(alerts), len(truth.labels)), 1),
        "median_lead_hours": number(np.median(leads), 1) if len(leads) >= 5 else None,
    }
