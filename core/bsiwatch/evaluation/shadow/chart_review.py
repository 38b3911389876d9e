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
    """An alert or an episode, listed for chart review.

    `at` is when an alert would have been raised, or when an episode's culture was drawn. An
    episode's `risk` is its highest in the 24 hours before. `cultures` are those drawn in the 24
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
    """Return every alert, and every episode without a judged alert, in time order."""
    logged = scores.logged
    truth = logged.truth
    patients = list(snapshot.patients)
    excluded = scores.excluded()

    def exclusion_reason(row: int) -> str:
        return next((reason for reason, mask in scores.exclusions.items() if mask[row]), "")

    def build_case(
        kind: CaseKind, row: int, at: int, drawn_within: range, risk: float, note: str
    ) -> ReviewCase:
        patient = patients[truth.patients[row]]
        cultures = (
            f"{culture.specimen}: {', '.join([*culture.organisms, label.replace('_', ' ')])}"
            for culture, label in snapshot.labeller.specimens(snapshot.cultures.get(patient, ()))
            if culture.time in drawn_within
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
            cultures="; ".join(cultures),
            note=note,
        )

    cases = []
    kind: CaseKind
    for row in np.flatnonzero(logged.alerted).tolist():
        if excluded[row]:
            kind = "unjudged_alert"
        else:
            kind = "right_alert" if truth.labels[row] else "false_alert"
        at = int(truth.hours[row] + 1) * HOUR
        horizon = range(at, at + HORIZON)
        case = build_case(kind, row, at, horizon, logged.risk[row], exclusion_reason(row))
        if truth.labels[row]:
            case.lead_hours = number(truth.event_hour[row] - at / HOUR, 1)
        cases.append(case)
    for episode in logged.episodes():
        included = episode[~excluded[episode]]
        if logged.alerted[included].any():
            continue
        if len(included):
            kind = "missed"
            note = _why_missed(scores, logged[included])
        else:
            kind = "unjudged_episode"
            note = exclusion_reason(episode[-1])
        at = round(truth.event_hour[episode[0]] * 3600) * SECOND
        around_draw = range(at - HOUR, at + HOUR + 1)
        highest_risk = np.fmax.reduce(logged.risk[episode])
        cases.append(build_case(kind, episode[-1], at, around_draw, highest_risk, note))
    return sorted(cases, key=lambda case: (case.at, case.patient))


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
