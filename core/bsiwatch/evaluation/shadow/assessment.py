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
from bsiwatch.evaluation.shadow.alerting import ALERT_FIGURES, alerting_figures
from bsiwatch.evaluation.shadow.comparison import compare
from bsiwatch.evaluation.shadow.labelling import OUTCOME, Judged, Record, Rows
from bsiwatch.evaluation.shadow.schemas import (
    BundlePerformance,
    MicrobiologyStatus,
    Outage,
    PerformanceReport,
    Population,
    Role,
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
    """Bundles go by the names that their scores carry. `budget` sets each one's alert threshold."""
    record = Record(archive, now, rule)
    first, *others = (record.judge(model, budget) for model in (champion, *challengers))
    return assess(record, first, others)


def assess(record: Record, champion: Judged, challengers: Sequence[Judged]) -> PerformanceReport:
    return PerformanceReport(
        now=format_time(record.now),
        judged_until=format_time((record.now - HORIZON - REPORTING) // HOUR * HOUR),
        outcome=OUTCOME,
        microbiology=_status(record.microbiology),
        bundles=[_bundle(champion, "champion"), *(_bundle(e, "challenger") for e in challengers)],
        comparisons=[compare(each, champion) for each in challengers],
    )


def _status(feed: MicrobiologyFeed) -> MicrobiologyStatus:
    ends = [format_time(int(each)) for each in (*feed.reports[:1], *feed.reports[-1:])]
    return MicrobiologyStatus(
        live=feed.live,
        first_report=ends[0] if ends else None,
        last_report=ends[1] if ends else None,
        longest_silence_hours=feed.longest_silence // HOUR,
        outages=[
            Outage(since=format_time(since), until=None if until is None else format_time(until))
            for since, until in feed.outages()
        ],
    )


def _bundle(judged: Judged, role: Role) -> BundlePerformance:
    rows = judged.rows
    alerts = judged.rule is not None
    cultured = np.isin(rows.truth.patients, rows.truth.patients[rows.cultured])
    drawn = rows[rows.drawn]
    return BundlePerformance(
        model=judged.model,
        role=role,
        outcome=judged.manifest and judged.manifest.outcome,
        enough=rows.truth.enough(),
        judged_from=format_time(int(rows.truth.hours.min()) * HOUR) if len(rows) else None,
        left_out={
            reason: _hours(judged.logged.truth, mask) for reason, mask in judged.left_out.items()
        },
        all_patients=_population(rows, alerts),
        cultured_patients=_population(rows[cultured], alerts),
        at_draw=_figures(replace(drawn.truth, labels=drawn.grew), drawn),
        notes=_notes(judged),
    )


def _hours(truth: Outcomes, mask: Labels) -> int | None:
    return int(mask.sum()) if truth[mask].count()[0] >= MIN_PATIENTS else None


def _figures(truth: Outcomes, rows: Rows) -> Figures:
    found = figures(truth, rows.risk, None, _METRICS)
    if 0 < found["patients"] < MIN_PATIENTS:
        found |= {"patients": None, "windows": None}
    return found


def _population(rows: Rows, alerts: bool) -> Population:
    truth = rows.truth
    hourly = _figures(rows.truth, rows)
    found: Figures = dict.fromkeys(ALERT_FIGURES)
    if hourly["auroc"] is None:
        return Population(hourly=hourly, alerts=found, calibration=[], subgroups={})
    groups = divisions(rows.age, rows.sex, rows.units.astype(str), truth.patients)
    late = truth.icu_hours > 48
    scored = ~np.isnan(rows.risk)
    groups["hour"] = {"Up to hour 48": ~late, "After hour 48": late}
    # Withheld hours rank lowest, which flatters a bundle if they are mostly negative.
    groups["score"] = {"Hours with a score": scored}
    return Population(
        hourly=hourly,
        alerts=alerting_figures(rows) if alerts else found | {"episodes": len(rows.episodes())},
        calibration=calibration_curve(truth, rows.risk),
        subgroups={
            name: subgroups(truth, rows.risk, own)
            for name, own in groups.items()
            if not any(each.all() for each in own.values())
        },
    )


def _notes(judged: Judged) -> list[str]:
    manifest = judged.manifest
    notes = []
    if manifest is None or not len(judged.logged):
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
    if judged.rule is None:
        notes.append("It has no alert threshold, and raises no alerts.")
    return notes
