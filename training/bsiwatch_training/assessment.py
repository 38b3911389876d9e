"""Judging an exported bundle on its test patients."""

import math
from typing import Any

import numpy as np

from bsiwatch.evaluation.bootstrap import patient_interval
from bsiwatch.evaluation.metrics import MatchedRanking, Ranking, Scores, calibration_line, logit
from bsiwatch.scoring.scorer import BATCH_WINDOWS, Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort

REPORT_VERSION = 1
FEWEST_PATIENTS_SHOWN = 10
# What the model uses beyond the variables of the BSI paper, and so what a feed may well lack.
OPTIONAL = ("fio2", "etco2", "ph", "paco2", "base_excess", "magnesium", "phosphate", "bilirubin")


def assess(scorer: Scorer, cohort: Cohort, rows: Integers) -> dict[str, Any]:
    risk, late = _risks(scorer, cohort, rows), cohort.timeline.icu_hours[rows] > 48
    return {
        "format_version": REPORT_VERSION,
        "model": scorer.legend.model,
        "outcome": scorer.legend.outcome,
        "test": _figures("All", cohort, rows, risk),
        "subsets": {
            "first_48_hours": _figures("Up to hour 48", cohort, rows[~late], risk[~late]),
            "after_48_hours": _figures("After hour 48", cohort, rows[late], risk[late]),
            "without_optional_variables": _figures(
                f"All, without {', '.join(OPTIONAL)}",
                cohort,
                rows,
                _risks(scorer, cohort, rows, OPTIONAL),
            ),
        },
    }


def _risks(scorer: Scorer, cohort: Cohort, rows: Integers, without: tuple[str, ...] = ()) -> Scores:
    hidden = np.isin(scorer.builder.variables, without)
    risks = []
    for some, windows in cohort.batches(rows, BATCH_WINDOWS):
        windows.values[:, hidden] = windows.ages[:, hidden] = np.nan
        risks.append(scorer.score_windows(windows, cohort.timeline.icu_hours[some]).risk)
    return np.concatenate(risks)


def _figures(title: str, cohort: Cohort, rows: Integers, risk: Scores) -> dict[str, Any]:
    patients, positive_patients = cohort.count_patients(rows)
    names = ["positive_patients", "withheld", "auroc", "hour_matched_auroc", "auprc"]
    names += ["calibration_slope", "mean_risk", "observed_rate"]
    figures = {"title": title, "patients": patients, "hours": len(rows), **dict.fromkeys(names)}
    if positive_patients < FEWEST_PATIENTS_SHOWN:
        return figures

    labels, patient_of, scored = cohort.labels[rows], cohort.patient_of[rows], ~np.isnan(risk)
    ranking, logits = Ranking(labels, risk), logit(risk[scored])

    def slope(weights: Scores) -> float:
        return calibration_line(labels[scored], logits, weights[scored]).slope

    matched = MatchedRanking(labels, risk, cohort.timeline.icu_hours[rows]).auroc
    for name, metric in (
        ("auroc", ranking.auroc),
        ("hour_matched_auroc", matched),
        ("auprc", ranking.auprc),
        ("calibration_slope", slope),
    ):
        figures[name] = _number(metric(np.ones(len(rows))))
        interval = [_number(end) for end in patient_interval(metric, patient_of, draws=200)]
        figures[f"{name}_interval"] = None if None in interval else interval
    return figures | {
        "positive_patients": positive_patients,
        "withheld": _number(1 - scored.mean()),
        "mean_risk": _number(risk[scored].mean()),
        "observed_rate": _number(labels[scored].mean()),
    }


def _number(value: float) -> float | None:
    return round(float(value), 4) if math.isfinite(value) else None
