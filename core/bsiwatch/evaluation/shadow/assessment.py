"""Real performance: every bundle's logged scores against the cultures that came after them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.clinical.times import HOUR, format_time
from bsiwatch.evaluation.curves import calibration_curve
from bsiwatch.evaluation.metrics import Labels
from bsiwatch.evaluation.performance import (
    MIN_PATIENTS,
    Figures,
    Outcomes,
    divisions,
    figures,
    subgroups,
)
from bsiwatch.evaluation.shadow.alerting import ALERT_FIGURES, alert_figures_with_intervals
from bsiwatch.evaluation.shadow.comparison import compare_bundles
from bsiwatch.evaluation.shadow.labelling import (
    OUTCOME,
    ArchiveSnapshot,
    LabelledHours,
    LabelledScores,
)
from bsiwatch.evaluation.shadow.schemas import (
    BundlePerformance,
    BundleRole,
    MicrobiologyStatus,
    Outage,
    PerformanceReport,
    Population,
)
from bsiwatch.formats.archive.files import Archive
from bsiwatch.formats.archive.microbiology import REPORTING, MicrobiologyFeed
from bsiwatch.scoring.alerts import DEFAULT_BUDGET
from bsiwatch.windows.outcomes import HORIZON

_METRICS = ("auroc", "auprc", "brier", "calibration_slope")


def assess_performance(
    archive: Archive,
    now: int,
    champion: str,
    challengers: Sequence[str],
    rule: CultureRule,
    budget: float = DEFAULT_BUDGET,
) -> PerformanceReport:
    """Evaluate the logged scores of these bundles, named as their scores name them.

    `budget` is in alerts per 100 patient-days, and sets each bundle's alert threshold.
    """
    snapshot = ArchiveSnapshot(archive, now, rule)
    champion_scores = snapshot.label_scores(champion, budget)
    challenger_scores = [snapshot.label_scores(model, budget) for model in challengers]
    return build_performance_report(snapshot, champion_scores, challenger_scores)


def build_performance_report(
    snapshot: ArchiveSnapshot, champion: LabelledScores, challengers: Sequence[LabelledScores]
) -> PerformanceReport:
    return PerformanceReport(
        now=format_time(snapshot.now),
        judged_until=format_time((snapshot.now - HORIZON - REPORTING) // HOUR * HOUR),
        outcome=OUTCOME,
        microbiology=_microbiology_status(snapshot.microbiology),
        bundles=[
            _bundle_performance(champion, "champion"),
            *(_bundle_performance(challenger, "challenger") for challenger in challengers),
        ],
        comparisons=[compare_bundles(challenger, champion) for challenger in challengers],
    )


def _microbiology_status(feed: MicrobiologyFeed) -> MicrobiologyStatus:
    reports = feed.reports.tolist()
    return MicrobiologyStatus(
        live=feed.live,
        first_report=format_time(reports[0]) if reports else None,
        last_report=format_time(reports[-1]) if reports else None,
        longest_silence_hours=feed.longest_silence // HOUR,
        outages=[
            Outage(since=format_time(since), until=None if until is None else format_time(until))
            for since, until in feed.outages()
        ],
    )


def _bundle_performance(scores: LabelledScores, role: BundleRole) -> BundlePerformance:
    rows = scores.included
    raises_alerts = scores.rule is not None
    cultured = np.isin(rows.truth.patients, rows.truth.patients[rows.cultured])
    drawn = rows[rows.drawn]
    return BundlePerformance(
        model=scores.model,
        role=role,
        outcome=scores.manifest.outcome if scores.manifest else None,
        enough=rows.truth.enough(),
        judged_from=format_time(int(rows.truth.hours.min()) * HOUR) if len(rows) else None,
        left_out={
            reason: _count_unless_small(scores.logged.truth, mask)
            for reason, mask in scores.exclusions.items()
        },
        all_patients=_population_figures(rows, raises_alerts),
        cultured_patients=_population_figures(rows[cultured], raises_alerts),
        at_draw=_score_figures(replace(drawn.truth, labels=drawn.grew), drawn),
        notes=_notes(scores),
    )


def _count_unless_small(truth: Outcomes, mask: Labels) -> int | None:
    return int(mask.sum()) if truth[mask].count()[0] >= MIN_PATIENTS else None


def _score_figures(truth: Outcomes, rows: LabelledHours) -> Figures:
    result = figures(truth, rows.risk, None, _METRICS)
    if 0 < result["patients"] < MIN_PATIENTS:
        result |= {"patients": None, "windows": None}
    return result


def _population_figures(rows: LabelledHours, raises_alerts: bool) -> Population:
    truth = rows.truth
    hourly = _score_figures(truth, rows)
    alerts: Figures = dict.fromkeys(ALERT_FIGURES)
    if hourly["auroc"] is None:
        return Population(hourly=hourly, alerts=alerts, calibration=[], subgroups={})
    if raises_alerts:
        alerts = alert_figures_with_intervals(rows)
    else:
        alerts["episodes"] = len(rows.episodes())
    groups = divisions(rows.age, rows.sex, rows.units.astype(str), truth.patients)
    late = truth.icu_hours > 48
    groups["hour"] = {"Up to hour 48": ~late, "After hour 48": late}
    # Withheld hours rank lowest, which flatters a bundle if they are mostly negative.
    groups["score"] = {"Hours with a score": ~np.isnan(rows.risk)}
    return Population(
        hourly=hourly,
        alerts=alerts,
        calibration=calibration_curve(truth, rows.risk),
        subgroups={
            name: subgroups(truth, rows.risk, masks)
            for name, masks in groups.items()
            if not any(mask.all() for mask in masks.values())
        },
    )


def _notes(scores: LabelledScores) -> list[str]:
    manifest = scores.manifest
    notes = []
    if manifest is None or not len(scores.logged):
        return ["It has no hourly score in the archive yet."]
    if manifest.stand_in:
        notes.append(
            "It is a stand-in that learned sepsis onset, so its risks are not those of "
            "bloodstream infection. It is judged on cultures all the same."
        )
    elif manifest.question == "culture":
        notes.append(
            "Its risk is that of a culture which is being drawn, so it overstates an ordinary "
            "hour's. Its own question is the one judged at the draw."
        )
    if scores.rule is None:
        notes.append("It has no alert threshold, and raises no alerts.")
    return notes
