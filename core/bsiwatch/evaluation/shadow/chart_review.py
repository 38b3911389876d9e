"""Alerts and missed episodes, one by one, for chart review. These name patients."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from bsiwatch.clinical.times import HOUR, SECOND, format_time
from bsiwatch.evaluation.performance import number
from bsiwatch.evaluation.shadow.labelling import ArchiveSnapshot, LabelledHours, LabelledScores
from bsiwatch.windows.outcomes import HORIZON

CaseKind = Literal["missed", "right_alert", "false_alert", "unjudged_episode", "unjudged_alert"]


class ReviewCase(BaseModel):
    """`at` is when an alert would have been raised, or when an episode's culture was drawn.

    An episode's `risk` is its highest in the 24 hours before. `cultures` are those drawn in the 24
    hours after an alert, or within an hour of an episode's first.
    """

    kind: CaseKind
    patient: str
    authority: str
    stay: str
    location: str
    at: str
    icu_hour: int
    risk: float | None
    lead_hours: float | None = None
    cultures: str
    note: str


def review_cases(snapshot: ArchiveSnapshot, scores: LabelledScores) -> list[ReviewCase]:
    """In time order."""
    logged = scores.logged
    truth = scores.logged.truth
    patients = list(snapshot.patients)
    unjudged = np.full(len(logged), "", object)
    for reason, mask in scores.exclusions.items():
        unjudged[mask] = reason

    def case(kind: CaseKind, row: int, at: int, span: range, risk: float, note: str) -> ReviewCase:
        patient = patients[truth.patients[row]]
        drawn = (
            f"{each.specimen}: {', '.join([*each.organisms, label.replace('_', ' ')])}"
            for each, label in snapshot.labeller.specimens(snapshot.cultures.get(patient, ()))
            if each.time in span
        )
        return ReviewCase(
            kind=kind,
            patient=patient.identifier,
            authority=patient.authority,
            stay=logged.stays[row] or "",
            location=logged.units[row],
            at=format_time(at),
            icu_hour=truth.icu_hours[row],
            risk=number(risk),
            cultures="; ".join(drawn),
            note=note,
        )

    found = []
    for row in np.flatnonzero(logged.alerted).tolist():
        at = int(truth.hours[row] + 1) * HOUR
        right = truth.labels[row]
        kind: CaseKind = (
            "unjudged_alert" if unjudged[row] else "right_alert" if right else "false_alert"
        )
        found.append(case(kind, row, at, range(at, at + HORIZON), logged.risk[row], unjudged[row]))
        if right:
            found[-1].lead_hours = number(truth.event_hour[row] - at / HOUR, 1)
    for rows in logged.episodes():
        used = rows[unjudged[rows] == ""]
        at = round(truth.event_hour[rows[0]] * 3600) * SECOND
        if not logged.alerted[used].any():
            kind = "missed" if len(used) else "unjudged_episode"
            note = _why_missed(scores, logged[used]) if len(used) else unjudged[rows[-1]]
            highest = np.fmax.reduce(logged.risk[rows])
            span = range(at - HOUR, at + HOUR + 1)
            found.append(case(kind, rows[-1], at, span, highest, note))
    return sorted(found, key=lambda each: (each.at, each.patient))


def _why_missed(scores: LabelledScores, rows: LabelledHours) -> str:
    if scores.rule is None:
        return "the bundle raises no alerts"
    if np.isnan(rows.risk).all():
        return "no score: too little data"
    high = rows.risk >= scores.rule.threshold
    if not high.any():
        return "the risk stayed under the threshold"
    if rows.held[high].all():
        return "held back, since a culture had been drawn already"
    return "high too briefly, or too soon after an alert or culture"
