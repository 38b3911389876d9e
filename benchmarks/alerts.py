"""The alert rule beside a plain threshold and SIRS. Usage: alerts.py PHYSIONET_FOLDER

Only the stand-in's test stays are used, which had no part in fitting it. They are dealt into two
halves, and each half is judged at the threshold that warns half of the other's septic stays.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.evaluation.metrics import Scores
from bsiwatch.evaluation.performance import Outcomes
from bsiwatch.evaluation.thresholds import alert_figures
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch.scoring.alerts import AlertRule, HourlyCourse, alert_rows
from bsiwatch.scoring.bundle import open_bundle
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.selection import Criteria
from bsiwatch_training.cohorts.split import split_patients
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.evaluation.risks import risks

WARNED_SHARE = 0.5
WARNING_HOURS = 24
DRAWS = 1000
LEVELS = np.geomspace(0.15, 0.03, 160)
SNOOZED = AlertRule(0, persistence_hours=1, repeat_hours=8)
RULES = {"The alert rule": AlertRule(0), "Plain threshold, 8-hour snooze": SNOOZED}


class Sweep:
    """One rule at every level: its alerts, and for each stay their count and whether one warned."""

    def __init__(
        self, rule: AlertRule, course: HourlyCourse, risk: Scores, truth: Outcomes
    ) -> None:
        self.rows = [alert_rows(rule._replace(threshold=each), course, risk) for each in LEVELS]
        stays = truth.patients.max() + 1
        self.alerts = np.array([np.bincount(truth.patients[r], None, stays) for r in self.rows])
        timely = [truth.patients[rows[truth.labels[rows]]] for rows in self.rows]
        self.warned = np.array([np.bincount(each, None, stays) > 0 for each in timely], float)
        self._septic = np.bincount(truth.patients, truth.labels, stays) > 0

    def level(self, weights: Scores) -> int:
        """The highest at which enough of these septic stays are warned."""
        return int(np.argmax(self.warned @ weights >= WARNED_SHARE * (self._septic @ weights)))

    def crossed(self, halves: list[Scores]) -> float:
        """The alerts of both halves, each at the other's level."""
        pairs = zip(halves, halves[::-1], strict=True)
        return float(sum(self.alerts[self.level(other)] @ own for own, other in pairs))


def sirs(cohort: Cohort, rows: Integers) -> Scores:
    """How many of the four criteria the latest values meet. The data has no band counts."""
    names = ("temperature", "heart_rate", "respiratory_rate", "paco2", "wbc")
    counts = []
    columns = [cohort.builder.variables.index(name) for name in names]
    for _, windows in cohort.batches(rows):
        degrees, pulse, breaths, paco2, wbc = windows.values[:, columns, -1].T
        met = [(degrees > 38) | (degrees < 36), pulse > 90, (breaths > 20) | (paco2 < 32)]
        counts.append(np.sum([*met, (wbc > 12) | (wbc < 4)], axis=0))
    return np.concatenate(counts).astype(float)


def show(name: str, truth: Outcomes, alerts: Integers) -> None:
    found = alert_figures(truth, alerts)
    print(
        f"| {name} | {found['sensitivity']:.1%} | {len(alerts):,} "
        f"| {found['alerts_per_100_patient_days']} | {len(set(truth.patients[alerts])):,} "
        f"| {found['ppv']:.1%} | {found['median_lead_hours']:g} h |"
    )


def main(source: Path) -> None:
    reading = ReadOptions(load_catalogue())
    scorer = Scorer(open_bundle())
    study = Study(open_source(source, reading), reading, CultureRule())
    selection = study.select(Criteria("hourly"))
    tested = split_patients(study, selection, scorer.bundle.manifest.training.seed).tested
    selection.hours = [each for each in selection.hours if each.span.chart.patient in tested]
    cohort = Cohort(selection, scorer.builder)
    rows = cohort.rows_of(tested)
    course = HourlyCourse.of(cohort.timeline, rows, scorer.labeller)
    risk = risks(scorer, cohort, rows)
    ahead = cohort.truth.event_hour - cohort.truth.hours
    truth = replace(cohort.truth, labels=(ahead > 0) & (ahead <= WARNING_HOURS))
    print("{:,} stays, {} septic".format(*truth.count()), f"and {len(rows) / 24:,.0f} patient-days")

    random = np.random.default_rng(0)
    side = np.zeros(len(cohort.patients), np.int64)
    side[truth.patients] = cohort.folds(2, random)
    halves = [(side == each).astype(float) for each in (0, 1)]
    ours, plain = (Sweep(rule, course, risk, truth) for rule in RULES.values())
    print("| | Septic stays warned | Alerts | Per 100 patient-days | Stays alerted | PPV | Lead |")
    for name, sweep in zip(RULES, (ours, plain), strict=True):
        levels = [sweep.level(other) for other in halves[::-1]]
        found = [sweep.rows[level] for level in levels]
        kept = [each[side[truth.patients[each]] == half] for half, each in enumerate(found)]
        show(f"{name} at {LEVELS[levels].round(4)}", truth, np.sort(np.concatenate(kept)))
    signs = sirs(cohort, rows)
    for least in (2, 3):
        alerts = alert_rows(SNOOZED._replace(threshold=least), course, signs)
        show(f"SIRS, {least} criteria, 8-hour snooze", truth, alerts)

    ratios = []
    for _ in range(DRAWS):  # the thresholds are chosen again in each resample of the stays
        drawn = np.bincount(random.integers(len(side), size=len(side)), None, len(side))
        resampled = [half * drawn for half in halves]
        ratios.append(ours.crossed(resampled) / plain.crossed(resampled))
    low, high = np.percentile(ratios, [2.5, 97.5])
    print(f"Ratio of alerts: {ours.crossed(halves) / plain.crossed(halves):.2f}", end=" ")
    print(f"(95% interval {low:.2f} to {high:.2f})")
    whole = np.ones(len(side))
    ours_alerts, plain_alerts = (each.alerts[each.level(whole)].sum() for each in (ours, plain))
    print(f"With both tuned on all of these stays: {ours_alerts / plain_alerts:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
