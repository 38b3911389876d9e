"""When a bundle must withhold its score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.times import HOUR
from bsiwatch.scoring.manifest import Population, Sufficiency
from bsiwatch.scoring.score import ScoreStatus
from bsiwatch.windows.builder import Integers, Windows

SCORED, NO_STAY, TOO_YOUNG, TOO_EARLY, TOO_LITTLE_DATA, KNOWN_BSI = range(6)
STATUSES: tuple[ScoreStatus, ...] = (
    "scored",
    "not_eligible",
    "not_eligible",
    "not_eligible",
    "insufficient_data",
    "known_bsi",
)


class EligibilityInputs(NamedTuple):
    """What eligibility depends on besides the windows themselves.

    For each window, `lasted` is how long its ICU care has lasted, and `known_bsi` is whether a BSI
    is already known.
    """

    lasted: Integers
    known_bsi: NDArray[np.bool_]

    @classmethod
    def eligible(cls, windows: int) -> "EligibilityInputs":
        """Inputs that exclude nothing, for windows that a cohort has chosen by its own criteria."""
        return cls(np.full(windows, 2**62), np.zeros(windows, np.bool_))


class Eligibility:
    """Decides which windows a bundle may score. `reasons` has the text for each verdict."""

    def __init__(self, population: Population, need: Sufficiency, names: Sequence[str]) -> None:
        self._population = population
        self._sufficiency = need
        self._required_columns = np.array(
            [names.index(name) for name in self._sufficiency.variables]
        )
        self._age_column = names.index("age")
        self.reasons = (
            None,
            "the patient has no open ICU stay, or their age is not known",
            f"the model is for patients aged {self._population.min_age} or over",
            f"the model starts after {self._population.after_icu_hours} hours of ICU care",
            f"fewer than {self._sufficiency.at_least} of {', '.join(self._sufficiency.variables)} "
            f"were measured in the last {self._sufficiency.within_hours} hours",
            "a blood culture drawn in the last 14 days grew a pathogen",
        )

    def verdicts(self, windows: Windows, care: EligibilityInputs) -> NDArray[np.int8]:
        """Each window's verdict, such as `SCORED`. A window with no stay has no age."""
        recent = windows.ages[:, self._required_columns, -1] < self._sufficiency.within_hours
        age = windows.values[:, self._age_column, -1]
        verdicts = (recent.sum(axis=1) < self._sufficiency.at_least) * np.int8(TOO_LITTLE_DATA)
        if self._population.after_icu_hours:
            verdicts[care.lasted <= self._population.after_icu_hours * HOUR] = TOO_EARLY
        verdicts[age < self._population.min_age] = TOO_YOUNG
        verdicts[care.known_bsi] = KNOWN_BSI
        verdicts[np.isnan(age)] = NO_STAY
        return np.asarray(verdicts, np.int8)
