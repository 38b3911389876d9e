"""What a manifest says of the question that a cohort asks."""

from typing import Any

from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.manifest import Population
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.selection import Selection
from bsiwatch_training.cohorts.study import Study


def population_of(selection: Selection) -> Population:
    criteria = selection.criteria
    # A window ends before its culture by the lead and up to an hour more, so scoring starts early.
    hours_early = criteria.lead_hours + 1 if criteria.question == "culture" else 0
    return Population(
        description=selection.population,
        min_age=criteria.min_age,
        after_icu_hours=max(criteria.after_hours - hours_early, 0),
    )


def question_facts(study: Study, cohort: Cohort, rows: Integers) -> dict[str, Any]:
    """Return the fields of `ModelFacts` that describe the outcome, with its rate in `rows`."""
    criteria = cohort.selection.criteria
    return {
        "outcome": cohort.selection.outcome,
        "question": criteria.question,
        "lead_hours": None if cohort.hourly else criteria.lead_hours,
        "cultures": study.labeller.rule,
        "population": population_of(cohort.selection),
        "base_rate": float(cohort.truth.labels[rows].mean()),
    }


def overlap_notes(bundle: Bundle, study: Study) -> list[str]:
    """Return a warning if the bundle may have been trained on the study's patients.

    A bundle holds no identifiers, so the overlap itself cannot be checked.
    """
    if bundle.manifest.training.source != study.source.kind:
        return []
    return [
        f"{bundle.model} was trained on a source of this kind. If it saw any of these test "
        "patients, the figures are too good."
    ]
