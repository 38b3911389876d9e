"""A bundle's risks for a cohort's rows."""

from collections.abc import Collection

import numpy as np

from bsiwatch.evaluation.metrics import Scores
from bsiwatch.scoring.eligibility import SCORED, Eligibility, EligibilityInputs
from bsiwatch.scoring.scorer import BATCH_WINDOWS, Scorer
from bsiwatch.windows.builder import UNKNOWN_AGE, Integers
from bsiwatch_training.cohorts.cohort import Cohort


def risks(scorer: Scorer, cohort: Cohort, rows: Integers, without: Collection[str] = ()) -> Scores:
    """NaN where the bundle withholds its score. The cohort has already chosen the hours.

    The variables in `without` are taken to be unavailable.
    """
    hidden = np.isin(scorer.builder.variables, list(without))
    found = [np.empty(0)]
    for some, windows in cohort.batches(rows, BATCH_WINDOWS):
        windows.values[:, hidden] = np.nan
        windows.ages[:, hidden] = UNKNOWN_AGE
        found.append(scorer.score_windows(windows, EligibilityInputs.eligible(len(some))).risk)
    return np.concatenate(found)


def scorable_rows(eligibility: Eligibility, cohort: Cohort, rows: Integers) -> Integers:
    kept = (
        some[eligibility.verdicts(windows, EligibilityInputs.eligible(len(some))) == SCORED]
        for some, windows in cohort.batches(rows)
    )
    return np.concatenate([rows[:0], *kept])
