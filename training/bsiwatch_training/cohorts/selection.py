"""The windows that a question is asked of, with their outcomes, whatever the model."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.evaluation.metrics import Labels, Scores
from bsiwatch.windows.timeline import Span

Question = Literal["hourly", "culture"]


class Criteria(NamedTuple):
    """`after_hours` is of unbroken ICU care. `lead_hours` is for the culture question."""

    question: Question = "hourly"
    lead_hours: int = 0
    min_age: int = 18
    after_hours: int = 48

    def describe_lead(self) -> str:
        return f"{self.lead_hours} hours from now" if self.lead_hours else "now"


class SpanOutcomes(NamedTuple):
    """For each hour of a span.

    `wait` is the hours until a positive one, which is 0 on one and infinite if none follows.
    `event_hour` is the clock hour, with its fraction, of what a positive hour foretells.
    """

    span: Span
    labels: Labels
    used: NDArray[np.bool_]
    wait: Scores
    event_hour: Scores

    @classmethod
    def single_window(cls, span: Span, positive: bool, event_hour: float) -> "SpanOutcomes":
        wait = np.array([0 if positive else np.inf])
        return cls(span, np.array([positive]), np.ones(1, np.bool_), wait, np.array([event_hour]))


@dataclass
class Selection:
    """`steps` counts what is left after each step, and `left_out` the windows not used."""

    criteria: Criteria
    outcome: str
    population: str
    hours: list[SpanOutcomes] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    excluded: Counter[str] = field(default_factory=Counter)

    def count_step(self, step: str, passed: bool) -> bool:
        self.steps[step] += passed
        return passed

    def stay_counts(self) -> tuple[int, int]:
        """How many stays are included, and how many of them are positive."""
        keys = [(each.span.chart.patient, each.span.stay.admission.stay) for each in self.hours]
        positive = {key for key, each in zip(keys, self.hours, strict=True) if each.labels.any()}
        return len(set(keys)), len(positive)

    def flow(self) -> list[dict[str, object]]:
        used = sum(int(each.used.sum()) for each in self.hours)
        steps = self.steps | dict(
            zip(["Stays included", "Stays with the outcome"], self.stay_counts(), strict=True)
        )
        steps |= {
            f"Windows left out: {reason}": count for reason, count in (+self.excluded).items()
        }
        steps |= {"Windows": used, "Positive windows": sum(int(e.labels.sum()) for e in self.hours)}
        return [{"step": step, "count": count} for step, count in steps.items()]
