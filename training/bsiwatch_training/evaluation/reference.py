"""What is usual for a model on the patients that it was fitted to."""

from collections.abc import Callable, Sequence

import numpy as np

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

# Gives uncalibrated logits and then, if the recipe has them, attributions.
Model = Callable[[Windows], Sequence[Floats]]
_MAX_ROWS = 200_000


def with_reference(facts: ModelFacts, model: Model, cohort: Cohort, rows: Integers) -> ModelFacts:
    """`facts` with thresholds and a drift reference, from these rows of a sample of patients."""
    owners = cohort.truth.patients[rows]
    draws = np.random.default_rng(facts.training.seed).random(len(cohort.patients))
    rows = np.sort(rows[draws[owners] < _MAX_ROWS / len(rows)])
    hours = _score(facts, model, cohort, rows)
    course = HourlyCourse.of(cohort.timeline, rows) if cohort.hourly else None
    return facts.model_copy(
        update={
            "thresholds": choose_thresholds(hours.risk, course),
            "drift_reference": training_reference(hours[hours.verdicts == SCORED]),
        }
    )


def _score(facts: ModelFacts, model: Model, cohort: Cohort, rows: Integers) -> HourlyRows:
    line = facts.calibration
    variables = cohort.builder.variables
    eligibility = Eligibility(facts.population, facts.sufficiency, variables)
    batches = []
    for some, windows in cohort.batches(rows, BATCH_WINDOWS):
        verdicts = eligibility.verdicts(windows, EligibilityInputs.eligible(len(some)))
        batches.append((verdicts, *(each[:, :, -1].copy() for each in windows), *model(windows)))
    verdicts, values, ages, logits, *rest = map(np.concatenate, zip(*batches, strict=True))
    risk = sigmoid(line.slope * logits.astype(np.float64) + line.intercept)
    nameless = np.full(len(rows), "", np.object_)
    return HourlyRows(
        model=facts.name,
        variables=variables,
        identities=cohort.patients,
        patients=cohort.truth.patients[rows],
        hours=cohort.truth.hours[rows],
        icu_hours=cohort.truth.icu_hours[rows],
        stays=nameless,
        locations=nameless,
        champion=np.ones(len(rows), np.bool_),
        verdicts=verdicts,
        risk=np.where(verdicts == SCORED, risk, np.nan),
        values=values,
        data_ages=np.fmin(ages, NO_VALUE).astype(np.uint8),
        attributions=line.slope * rest[0] if rest else values[:, :0],
    )
