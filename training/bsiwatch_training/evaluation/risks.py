"""A bundle's risks for a cohort's rows."""

from collections.abc import Collection

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.scoring.eligibility import SCORED, Eligibility, EligibilityInputs
from bsiwatch.scoring.scorer import BATCH_WINDOWS, Scorer
from bsiwatch.windows.builder import UNKNOWN_AGE, Integers, Windows
from bsiwatch_training.cohorts.cohort import Cohort


def window_risks(scorer: Scorer, windows: Windows) -> Scores:
    """Return each window's risk, or NaN where the bundle withholds its score.

    Every hour counts as eligible, since the cohort has already chosen the hours.
    """
    return scorer.score_windows(windows, EligibilityInputs.eligible(len(windows.values))).risk


def risks(scorer: Scorer, cohort: Cohort, rows: Integers, without: Collection[str] = ()) -> Scores:
    """Return `window_risks` for these rows, with the variables in `without` made unavailable."""
    hidden = np.isin(scorer.builder.variables, list(without))
    batches = [np.empty(0)]
    for _, windows in cohort.batches(rows, BATCH_WINDOWS):
        windows.values[:, hidden] = np.nan
        windows.ages[:, hidden] = UNKNOWN_AGE
        batches.append(window_risks(scorer, windows))
    return np.concatenate(batches)


def scorable_rows(eligibility: Eligibility, cohort: Cohort, rows: Integers) -> Integers:
    """Return those of `rows` whose score a bundle would not withhold."""
    batches = [rows[:0]]
    for batch, windows in cohort.batches(rows):
        verdicts = eligibility.verdicts(windows, EligibilityInputs.eligible(len(batch)))
        batches.append(batch[verdicts == SCORED])
    return np.concatenate(batches)
