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

_MAX_EXACT_WINDOWS = 3000
_MAX_ESTIMATED_WINDOWS = 120


def subgroup_masks(cohort: Cohort, rows: Integers) -> dict[str, dict[str, NDArray[np.bool_]]]:
    """Return a mask over `rows` for each subgroup by age, sex and unit."""
    age, sex = cohort.timeline.people[rows].T
    units = np.array([span.stay.admission.location or "" for span in cohort.timeline.spans])
    return divisions(age, sex, units[cohort.timeline.span_of[rows]], cohort.truth.patients[rows])


def patients_table(cohort: Cohort, catalogue: Catalogue) -> list[Figures]:
    """Return the table of patient characteristics by outcome, with age and sex first.

    Each patient gives one window: the last before their first event, or else one at random.
    """
    rows = np.flatnonzero(cohort.used)
    truth = cohort.truth[rows]
    random_keys = np.random.default_rng(0).random(len(rows))
    before_event = truth.labels & (truth.hours < truth.event_hour)
    event_hours = np.where(truth.labels, truth.event_hour, np.inf)
    preference = np.where(before_event, -truth.hours, random_keys)
    order = np.lexsort((preference, event_hours, truth.patients))
    _, first_of_patient = np.unique(truth.patients[order], return_index=True)
    sample = rows[order[first_of_patient]]
    batches = [mean_features(windows) for _, windows in cohort.batches(sample)]
    means = np.concatenate(batches, dtype=np.float64)
    table = cohort_table(cohort.builder.variables, means, cohort.truth.labels[sample])
    headings = {
        variable.name: {"label": variable.label, "unit": variable.unit} for variable in catalogue
    }
    headings |= {"age": {"label": "Age", "unit": "years"}, "sex": {"label": "Sex", "unit": ""}}
    return [row | headings[row["variable"]] for row in table[-2:] + table[:-2]]


def summarise_attributions(scorer: Scorer, cohort: Cohort, rows: Integers) -> list[Figures]:
    """Summarise each variable's attributions over a sample of these rows."""
    exact = scorer.metadata.base_logit is not None
    sample_size = _MAX_EXACT_WINDOWS if exact else _MAX_ESTIMATED_WINDOWS
    rows = np.random.default_rng(0).permutation(rows)[:sample_size]
    windows = cohort.timeline.windows(rows)
    if exact:
        scores = scorer.score_windows(windows, EligibilityInputs.eligible(len(rows)))
        attributions = scores.attributions.astype(np.float64)
    else:
        _, attributions = estimate_attributions(scorer.bundle, windows, samples=150)
    latest = windows.values[:, :, -1].astype(np.float64)
    return attribution_summary(
        scorer.metadata.variables, attributions, latest, cohort.truth.patients[rows]
    )
