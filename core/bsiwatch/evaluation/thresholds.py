"""What each threshold would find, and what it would cost in alerts."""

from collections.abc import Sequence

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Figures, Truth, number
from bsiwatch.scoring.alerts import alert_rows
from bsiwatch.scoring.manifest import Threshold

FLAGGED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)
# The threshold at which a report gives precision, recall, accuracy and F1.
REPORTED_SHARE = 0.1


def choose_thresholds(risk: Scores) -> list[Threshold]:
    """They depend on no label, so a model's own training windows can set them."""
    return [Threshold(flagged=s, risk=float(np.nanquantile(risk, 1 - s))) for s in FLAGGED_SHARES]


def threshold_table(
    truth: Truth, risk: Scores, thresholds: Sequence[Threshold], hourly: bool
) -> list[Figures]:
    """For hourly windows, an event is found if an alert is raised in one of its positive hours."""
    table = []
    events = len(
        set(zip(truth.patients[truth.labels], truth.event_hour[truth.labels], strict=True))
    )
    for threshold in thresholds:
        high = risk >= threshold.risk
        alerts = alert_rows(high, truth.patients, truth.hours) if hourly else np.flatnonzero(high)
        right = truth[alerts[truth.labels[alerts]]]
        leads: dict[tuple[int, float], float] = {}
        for patient, event, hour in zip(right.patients, right.event_hour, right.hours, strict=True):
            leads.setdefault((patient, event), event - hour - 1)
        table.append(
            {
                "flagged_in_training": threshold.flagged,
                "risk": number(threshold.risk, 6),
                "sensitivity": number(len(leads) / events),
                "ppv": number(len(right.labels) / len(alerts)) if len(alerts) else None,
                "alerts_per_100_patient_days": number(len(alerts) / len(risk) * 2400, 1)
                if hourly
                else None,
                "median_lead_hours": number(np.median(list(leads.values())), 1)
                if len(leads) >= 5
                else None,
            }
        )
    return table
