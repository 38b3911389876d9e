"""Everything that the report of a shadow period says."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import BaseModel

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.times import format_time, parse_time
from bsiwatch.errors import BsiwatchError
from bsiwatch.evaluation.performance import Figures, number
from bsiwatch.evaluation.shadow.alerting import alert_figures_with_intervals
from bsiwatch.evaluation.shadow.assessment import build_performance_report
from bsiwatch.evaluation.shadow.chart_review import ReviewCase, review_cases
from bsiwatch.evaluation.shadow.criteria import (
    AppliedCriteria,
    GoLiveCriteria,
    applied_criteria,
    read_criteria_history,
)
from bsiwatch.evaluation.shadow.decision import Decision, decide
from bsiwatch.evaluation.shadow.labelling import ArchiveSnapshot, LabelledHours, LabelledScores
from bsiwatch.evaluation.shadow.schemas import PerformanceReport
from bsiwatch.evaluation.shadow.service_alerts import ServiceAlert, read_service_alerts
from bsiwatch.formats.archive.facts import newest_instant
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.source import SIMULATED
from bsiwatch.scoring.alerts import DEFAULT_BUDGET

FORMAT_VERSION = 1


class ShadowPeriod(BaseModel):
    """The content of a shadow period's report.

    Its counts are not hidden when small, and `review` names patients.
    """

    format_version: int = FORMAT_VERSION
    written_at: str
    simulated: bool
    model: str
    in_service: bool
    population: str
    terms: AppliedCriteria
    decision: Decision
    patients: int
    patient_days: float
    alert_rule: dict[str, float] | None
    alerts: Figures | None
    alerts_in_service: dict[str, int]
    months: list[dict[str, Any]]
    left_out: list[dict[str, Any]]
    unknown_organisms: dict[str, int]
    performance: PerformanceReport
    review: list[ReviewCase]


def logged_models(archive: Archive) -> list[str]:
    """Return the champion, and then the other bundles with the most recently used first."""
    hours = archive.read("hours", ["model", "champion", "at"])
    latest = hours.group_by(["model", "champion"]).aggregate([("at", "max")])
    newest_first = latest.sort_by([("at_max", "descending"), ("model", "ascending")]).to_pylist()
    champion = [row["model"] for row in newest_first if row["champion"]][:1]
    return list(dict.fromkeys([*champion, *(row["model"] for row in newest_first)]))


def evaluate_period(
    archive: Archive, model: str, rule: CultureRule, proposed: GoLiveCriteria | None = None
) -> ShadowPeriod:
    """Test `model` against the criteria, and compare every other logged bundle with it.

    With `proposed` criteria that differ from those in force, the result is only exploratory.
    """
    now = newest_instant(archive)
    models = logged_models(archive)
    service_alerts = read_service_alerts(archive)
    if now is None or model not in models or model not in archive.manifests():
        raise BsiwatchError(f"{archive.folder} has no hourly score by {model}")
    applied = applied_criteria(read_criteria_history(archive), proposed, service_alerts)
    until = applied.history[-1].archive_until if applied.origin == "fixed" else None
    snapshot = ArchiveSnapshot(archive, now, rule, None if until is None else parse_time(until))
    budget = applied.criteria.alert_budget or DEFAULT_BUDGET
    scores = snapshot.label_scores(model, budget)
    others = [snapshot.label_scores(other, budget) for other in models if other != model]
    performance = build_performance_report(snapshot, scores, others)
    rows = scores.included
    alerts = alert_figures_with_intervals(rows) if scores.rule else None
    decision = decide(applied.criteria, rows, performance.bundles[0].all_patients.hourly, alerts)
    if applied.origin == "exploratory":
        decision.verdict = "exploratory"
        decision.sentence = f"Exploratory, and no basis for going live. {decision.sentence}"
    assert scores.manifest is not None
    return ShadowPeriod(
        written_at=format_time(parse_time(datetime.now(UTC).replace(microsecond=0))),
        simulated=(archive.folder / SIMULATED).exists(),
        model=model,
        in_service=model == models[0],
        population=scores.manifest.population.description,
        terms=applied,
        decision=decision,
        patients=rows.truth.count()[0],
        patient_days=round(len(rows) / 24, 1),
        alert_rule=scores.rule._asdict() if scores.rule else None,
        alerts=alerts,
        alerts_in_service=_alert_agreement(snapshot, scores, service_alerts),
        months=_monthly_counts(rows),
        left_out=_exclusion_counts(scores),
        unknown_organisms=_unknown_organisms(snapshot),
        performance=performance,
        review=review_cases(snapshot, scores),
    )


def _alert_agreement(
    snapshot: ArchiveSnapshot, scores: LabelledScores, service_alerts: list[ServiceAlert]
) -> dict[str, int]:
    """Count the replayed alerts, those that the service raised, and those that are both.

    They differ where a stay was muted, the budget changed, or the bundle was a challenger.
    """
    patients = list(snapshot.patients)
    truth = scores.logged.truth[scores.logged.alerted]
    replayed = zip(truth.hours.tolist(), (patients[index] for index in truth.patients), strict=True)
    raised = {
        (alert.hour, alert.patient) for alert in service_alerts if alert.model == scores.model
    }
    return {
        "replayed": len(truth.hours),
        "raised": len(raised),
        "both": len(raised & set(replayed)),
    }


def _monthly_counts(rows: LabelledHours) -> list[dict[str, Any]]:
    """Count by calendar month in UTC. An episode counts in the month of its last hour."""
    months = rows.truth.hours.astype("datetime64[h]").astype("datetime64[M]")
    episodes = rows.episodes()
    table = []
    for month in np.unique(months):
        in_month = months == month
        detected = [rows.alerted[episode].any() for episode in episodes if in_month[episode[-1]]]
        table.append(
            {
                "month": str(month),
                "patient_days": number(in_month.sum() / 24, 0),
                "alerts": int(rows.alerted[in_month].sum()),
                "episodes": len(detected),
                "episodes_found": int(sum(detected)),
            }
        )
    return table


def _exclusion_counts(scores: LabelledScores) -> list[dict[str, Any]]:
    """Count the hours, alerts and episodes that each reason excludes.

    An episode is excluded if all of its hours are, and counts under its last hour's reason.
    """
    excluded = scores.excluded()
    last_rows = [episode[-1] for episode in scores.logged.episodes() if excluded[episode].all()]
    return [
        {
            "reason": reason,
            "hours": int(mask.sum()),
            "alerts": int(scores.logged.alerted[mask].sum()),
            "episodes": int(mask[last_rows].sum()),
        }
        for reason, mask in scores.exclusions.items()
    ]


def _unknown_organisms(snapshot: ArchiveSnapshot) -> dict[str, int]:
    labeller = snapshot.labeller
    names = Counter(
        name
        for patient in snapshot.patients
        for culture, _ in labeller.specimens(snapshot.cultures.get(patient, ()))
        for name in labeller.unclear(culture)
    )
    return dict(names.most_common())
