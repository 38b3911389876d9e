"""A model's alert thresholds and drift reference, from its scores on the training patients."""

from collections.abc import Callable, Sequence

import numpy as np

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.evaluation.drift.histograms import training_reference
from bsiwatch.evaluation.metrics import sigmoid
from bsiwatch.evaluation.thresholds import choose_thresholds
from bsiwatch.formats.archive.hours import HourlyRows
from bsiwatch.scoring.alerts import HourlyCourse
from bsiwatch.scoring.eligibility import SCORED, Eligibility, EligibilityInputs
from bsiwatch.scoring.manifest import ModelFacts
from bsiwatch.scoring.results import NO_VALUE
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch.windows.builder import Floats, Integers, Windows
from bsiwatch_training.cohorts.cohort import Cohort

# A forward pass returns uncalibrated logits and then, if the recipe has them, attributions.
ForwardPass = Callable[[Windows], Sequence[Floats]]
_MAX_ROWS = 200_000


def with_reference(
    facts: ModelFacts, forward: ForwardPass, cohort: Cohort, rows: Integers
) -> ModelFacts:
    """Return `facts` with thresholds and a drift reference, from a sample of `rows` by patient."""
    patient_draws = np.random.default_rng(facts.training.seed).random(len(cohort.patients))
    sampled = patient_draws[cohort.truth.patients[rows]] < _MAX_ROWS / len(rows)
    rows = np.sort(rows[sampled])
    hours = _score(facts, forward, cohort, rows)
    labeller = Labeller(facts.cultures)
    course = HourlyCourse.of(cohort.timeline, rows, labeller) if cohort.hourly else None
    return facts.model_copy(
        update={
            "thresholds": choose_thresholds(hours.risk, course),
            "drift_reference": training_reference(hours[hours.verdicts == SCORED]),
        }
    )


def _score(facts: ModelFacts, forward: ForwardPass, cohort: Cohort, rows: Integers) -> HourlyRows:
    """Score the rows in the form that the service archives, which is what drift is measured on."""
    calibration = facts.calibration
    variables = cohort.builder.variables
    eligibility = Eligibility(facts.population, facts.sufficiency, variables)
    batches = []
    for batch, windows in cohort.batches(rows, BATCH_WINDOWS):
        verdicts = eligibility.verdicts(windows, EligibilityInputs.eligible(len(batch)))
        # A view of the latest hour would keep the whole batch in memory.
        values = windows.values[:, :, -1].copy()
        ages = windows.ages[:, :, -1].copy()
        batches.append((verdicts, values, ages, *forward(windows)))
    verdicts, values, ages, logits, *attributions = map(np.concatenate, zip(*batches, strict=True))
    risk = sigmoid(calibration.slope * logits.astype(np.float64) + calibration.intercept)
    blank = np.full(len(rows), "", np.object_)
    return HourlyRows(
        model=facts.name,
        variables=variables,
        identities=cohort.patients,
        patients=cohort.truth.patients[rows],
        hours=cohort.truth.hours[rows],
        icu_hours=cohort.truth.icu_hours[rows],
        stays=blank,
        locations=blank,
        champion=np.ones(len(rows), np.bool_),
        verdicts=verdicts,
        risk=np.where(verdicts == SCORED, risk, np.nan),
        values=values,
        data_ages=np.fmin(ages, NO_VALUE).astype(np.uint8),
        attributions=calibration.slope * attributions[0] if attributions else values[:, :0],
    )
