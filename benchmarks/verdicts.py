"""How often the shadow report and the challengers' comparison say yes when they should not.

A simulated unit has ten episodes in six months, and is looked at every month for three years. Each
bundle is exactly as good as its criterion, or as its rival. A patient is one row.
"""

import math
import sys

import numpy as np
from scipy import stats

from bsiwatch.evaluation.performance import Outcomes, figures
from bsiwatch.evaluation.shadow.alerting import alert_figures_with_intervals
from bsiwatch.evaluation.shadow.comparison import compare_bundles
from bsiwatch.evaluation.shadow.criteria import GoLiveCriteria
from bsiwatch.evaluation.shadow.decision import decide
from bsiwatch.evaluation.shadow.labelling import LabelledHours, LabelledScores

MONTHS = 36
PATIENTS_A_MONTH = 30
EPISODES_A_MONTH = 10 / 6
CRITERIA = GoLiveCriteria()


def simulate_rows(labels: np.ndarray, random: np.random.Generator) -> LabelledHours:
    numbers = np.arange(len(labels))
    never = np.zeros(len(labels), bool)
    shift = math.sqrt(2) * stats.norm.ppf(CRITERIA.min_auroc)
    risk = stats.norm.cdf(random.normal(size=len(labels)) + shift * labels - 2)
    alerted = random.random(len(labels)) < CRITERIA.min_sensitivity
    truth = Outcomes(labels, numbers, numbers, numbers, numbers + 5.0)
    return LabelledHours(
        truth, risk, alerted, never, never, never, never, risk, risk, numbers, numbers
    )


def first_year(rows: LabelledHours) -> LabelledScores:
    rows = rows[: 12 * PATIENTS_A_MONTH]
    return LabelledScores("", None, None, rows, {}, rows)


def simulate_unit(random: np.random.Generator) -> list[bool]:
    labels = random.random(MONTHS * PATIENTS_A_MONTH) < EPISODES_A_MONTH / PATIENTS_A_MONTH
    challenger = simulate_rows(labels, random)
    champion = simulate_rows(labels, random)
    met = set()
    for month in range(1, MONTHS + 1):
        rows = challenger[: month * PATIENTS_A_MONTH]
        if rows.truth.labels.sum() >= CRITERIA.min_episodes:
            hourly = figures(rows.truth, rows.risk, None, ("auroc",))
            findings = decide(CRITERIA, rows, hourly, alert_figures_with_intervals(rows)).findings
            met |= {finding.name for finding in findings if finding.result == "met"}
    comparison = compare_bundles(first_year(challenger), first_year(champion))
    return ["sensitivity" in met, "auroc" in met, comparison.verdict == "better"]


if __name__ == "__main__":
    units = int(sys.argv[1]) if sys.argv[1:] else 200
    random = np.random.default_rng(0)
    counts = np.sum([simulate_unit(random) for _ in range(units)], axis=0)
    titles = ("sensitivity ever met", "AUROC ever met", "an equal challenger better after a year")
    for title, count in zip(titles, counts, strict=True):
        print(f"{title}: {count} of {units}")
