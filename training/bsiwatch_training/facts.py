"""What a manifest says of the question that a cohort asks."""

from typing import Any

from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.manifest import Population
from bsiwatch.windows.builder import Integers
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.selection import Selection
from bsiwatch_training.cohorts.study import Study


def population_of(selection: Selection) -> Population:
    asked = selection.criteria
    # A window at a lead ends that long, and up to an hour more, before its culture.
    early = asked.lead_hours + 1 if asked.question == "culture" else 0
    return Population(
        description=selection.population,
        min_age=asked.min_age,
        after_icu_hours=max(asked.after_hours - early, 0),
    )


def question_facts(study: Study, cohort: Cohort, rows: Integers) -> dict[str, Any]:
    asked = cohort.selection.criteria
    return {
        "outcome": cohort.selection.outcome,
        "question": asked.question,
        "lead_hours": None if cohort.hourly else asked.lead_hours,
        "cultures": study.labeller.rule,
        "population": population_of(cohort.selection),
        "base_rate": float(cohort.truth.labels[rows].mean()),
    }


def overlap_notes(bundle: Bundle, study: Study) -> list[str]:
    """A bundle holds no identifiers, so an overlap of patients can be warned of but not checked."""
    if bundle.manifest.training.source != study.source.kind:
        return []
    return [
        f"{bundle.model} was trained on a source of this kind. If it saw any of these test "
        "patients, the figures are too good."
    ]
