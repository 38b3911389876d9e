"""When a bundle must withhold its score."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bsiwatch.scoring.manifest import Population, Sufficiency
from bsiwatch.scoring.score import ScoreStatus
from bsiwatch.windows.builder import Integers, Windows

SCORED, NO_STAY, TOO_YOUNG, TOO_EARLY, TOO_LITTLE_DATA = range(5)
STATUSES: tuple[ScoreStatus, ...] = (
    "scored",
    "not_eligible",
    "not_eligible",
    "not_eligible",
    "insufficient_data",
)


class Eligibility:
    def __init__(self, population: Population, need: Sufficiency, names: Sequence[str]) -> None:
        self._population, self._need = population, need
        self._needed = np.array([names.index(name) for name in self._need.variables])
        self._age = names.index("age")
        self.reasons = (
            None,
            "the patient has no open ICU stay",
            f"the model is for patients aged {self._population.min_age} or over",
            f"the model is for stays of over {self._population.after_icu_hours} hours",
            f"fewer than {self._need.at_least} of {', '.join(self._need.variables)} "
            f"were measured in the last {self._need.within_hours} hours",
        )

    def verdicts(self, windows: Windows, icu_hours: Integers) -> NDArray[np.int8]:
        """One of this module's constants for each window. With no stay, a window has no age."""
        recent = windows.ages[:, self._needed, -1] < self._need.within_hours
        age = windows.values[:, self._age, -1]
        verdicts = (recent.sum(axis=1) < self._need.at_least) * np.int8(TOO_LITTLE_DATA)
        verdicts[icu_hours <= self._population.after_icu_hours] = TOO_EARLY
        verdicts[age < self._population.min_age] = TOO_YOUNG
        verdicts[np.isnan(age)] = NO_STAY
        return np.asarray(verdicts, np.int8)
