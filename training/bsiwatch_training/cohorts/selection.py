"""The windows that a question is asked of, with their outcomes, whatever the model."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.timeline import Span

Question = Literal["hourly", "culture"]
STAYS_STEP = "ICU stays"


class Criteria(NamedTuple):
    """A cohort's prediction question and inclusion criteria.

    `after_hours` counts unbroken ICU care. `lead_hours` applies only to the culture question.
    """

    question: Question = "hourly"
    lead_hours: int = 0
    min_age: int = 18
    after_hours: int = 48

    def describe_lead(self) -> str:
        return f"{self.lead_hours} hours from now" if self.lead_hours else "now"

    def age_step(self) -> str:
        return f"Aged {self.min_age} or over"


class SpanOutcomes(NamedTuple):
    """A span of one stay, with an outcome for each of its hours.

    `used` is False for an excluded hour. `hours_to_positive` is 0 on a positive hour, and infinite
    if none follows. `event_hour` is the clock hour, with its fraction, of the predicted event.
    """

    span: Span
    labels: Labels
    used: NDArray[np.bool_]
    hours_to_positive: Scores
    event_hour: Scores

    @classmethod
    def single_window(cls, span: Span, positive: bool, event_hour: float) -> "SpanOutcomes":
        return cls(
            span,
            labels=np.array([positive]),
            used=np.ones(1, np.bool_),
            hours_to_positive=np.array([0 if positive else np.inf]),
            event_hour=np.array([event_hour]),
        )


@dataclass
class Selection:
    """The hours that meet some criteria, with their outcomes and the counts for a flow diagram.

    `steps` counts the stays left after each inclusion step. `excluded` counts windows by reason.
    """

    criteria: Criteria
    outcome: str
    population: str
    hours: list[SpanOutcomes] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    excluded: Counter[str] = field(default_factory=Counter)

    def count_step(self, step: str, passed: bool) -> bool:
        """Count a stay in an inclusion step if it passed, and return `passed`."""
        self.steps[step] += passed
        return passed

    def stay_counts(self) -> tuple[int, int]:
        """Return how many stays are included, and how many of them are positive."""
        included = set()
        positive = set()
        for outcomes in self.hours:
            key = (outcomes.span.chart.patient, outcomes.span.stay.admission.stay)
            included.add(key)
            if outcomes.labels.any():
                positive.add(key)
        return len(included), len(positive)

    def flow(self) -> list[dict[str, object]]:
        """Return the rows of the cohort's flow diagram, from all stays to positive windows."""
        counts = dict(self.steps)
        counts["Stays included"], counts["Stays with the outcome"] = self.stay_counts()
        for reason, count in self.excluded.items():
            if count:
                counts[f"Windows left out: {reason}"] = count
        counts["Windows"] = sum(int(outcomes.used.sum()) for outcomes in self.hours)
        counts["Positive windows"] = sum(int(outcomes.labels.sum()) for outcomes in self.hours)
        return [{"step": step, "count": count} for step, count in counts.items()]
