"""Describing a cohort's patients, and what moves their scores."""

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.evaluation.performance import Figures, divisions
from bsiwatch.evaluation.summaries import attribution_summary, cohort_table
from bsiwatch.scoring.eligibility import EligibilityInputs
from bsiwatch.scoring.estimates import estimate_attributions
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.recipes.features import mean_features


def subgroup_masks(cohort: Cohort, rows: Integers) -> dict[str, dict[str, NDArray[np.bool_]]]:
    age, sex = cohort.timeline.people[rows].T
    units = np.array([span.stay.admission.location or "" for span in cohort.timeline.spans])
    return divisions(age, sex, units[cohort.timeline.span_of[rows]], cohort.truth.patients[rows])


def patients_table(cohort: Cohort, catalogue: Catalogue) -> list[Figures]:
    """One window each: the last before a patient's first event, or else one at random."""
    rows = np.flatnonzero(cohort.used)
    truth = cohort.truth[rows]
    random = np.random.default_rng(0).random(len(rows))
    before = truth.labels & (truth.hours < truth.event_hour)
    event = np.where(truth.labels, truth.event_hour, np.inf)
    order = np.lexsort((np.where(before, -truth.hours, random), event, truth.patients))
    chosen = rows[order[np.unique(truth.patients[order], return_index=True)[1]]]
    means = np.concatenate([mean_features(w) for _, w in cohort.batches(chosen)], dtype=np.float64)
    table = cohort_table(cohort.builder.variables, means, cohort.truth.labels[chosen])
    names = {each.name: {"label": each.label, "unit": each.unit} for each in catalogue}
    names |= {"age": {"label": "Age", "unit": "years"}, "sex": {"label": "Sex", "unit": ""}}
    return [row | names[row["variable"]] for row in table[-2:] + table[:-2]]


def summarise_attributions(scorer: Scorer, cohort: Cohort, rows: Integers) -> list[Figures]:
    exact = scorer.metadata.base_logit is not None
    rows = np.random.default_rng(0).permutation(rows)[: 3000 if exact else 120]
    windows = cohort.timeline.windows(rows)
    if exact:
        values = scorer.score_windows(
            windows, EligibilityInputs.eligible(len(rows))
        ).attributions.astype(np.float64)
    else:
        values = estimate_attributions(scorer.bundle, windows, samples=150)[1]
    latest = windows.values[:, :, -1].astype(np.float64)
    return attribution_summary(
        scorer.metadata.variables, values, latest, cohort.truth.patients[rows]
    )
