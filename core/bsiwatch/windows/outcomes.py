"""What followed a window, going by the patient's blood cultures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.cultures import EPISODE, Label, Specimen
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.windows.builder import Integers

HORIZON = 24 * HOUR
_OPEN: tuple[Label, ...] = ("pending", "unknown_organism")
# Of the specimens of one draw, the first of these that any has is the draw's label.
_DECISIVE: tuple[Label, ...] = ("pathogen", *_OPEN, "contaminant_only", "negative", "cancelled")


class HourlyOutcomes(NamedTuple):
    """For each instant. `until_episode` is infinite where no new episode follows.

    `inside` is within 14 days of a pathogen culture. `unknown` is where a culture in the horizon is
    pending or has an unknown organism, or where one with no time of day could change the answer.
    """

    until_episode: NDArray[np.float64]
    inside: NDArray[np.bool_]
    unknown: NDArray[np.bool_]

    @property
    def positive(self) -> NDArray[np.bool_]:
        return self.until_episode <= HORIZON


def hourly_outcomes(
    ats: Integers, specimens: Sequence[Specimen], undated: Sequence[Specimen]
) -> HourlyOutcomes:
    """Will a new episode be cultured in the next 24 hours, in the ICU or after it?

    Outside an episode, the next pathogen culture has none in the 14 days before it, so it is new.
    """
    until = np.full(len(ats), np.inf)
    inside, unsure = np.zeros((2, len(ats)), np.bool_)
    for culture, label in specimens:
        ahead = culture.time - ats
        if label == "pathogen":
            inside |= (ahead <= 0) & (ahead > -EPISODE)
            until = np.where(ahead > 0, np.minimum(until, ahead), until)
        elif label in _OPEN:
            unsure |= (ahead > 0) & (ahead <= HORIZON)
    until[inside] = np.inf
    unsure &= until > HORIZON
    for culture, label in undated:
        if label in ("pathogen", *_OPEN):
            reach = DAY + (EPISODE if label == "pathogen" else 0)
            unsure |= (ats >= culture.time - HORIZON) & (ats < culture.time + reach)
    return HourlyOutcomes(until, inside, unsure & ~inside)


class Draw(NamedTuple):
    time: int
    label: Label


def draws(specimens: Sequence[Specimen]) -> list[Draw]:
    """Specimens taken within an hour of the first are one draw, such as a pair from two arms."""
    found: list[Draw] = []
    for culture, label in specimens:
        if found and culture.time - found[-1].time <= HOUR:
            found[-1] = Draw(found[-1].time, min(label, found[-1].label, key=_DECISIVE.index))
        else:
            found.append(Draw(culture.time, label))
    return found
