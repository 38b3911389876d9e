"""What followed a window, going by the patient's blood cultures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bsiwatch.clinical.cultures import EPISODE, Label, Specimen
from bsiwatch.clinical.times import DAY, HOUR
from bsiwatch.windows.builder import Integers

HORIZON = 24 * HOUR
_UNRESOLVED: tuple[Label, ...] = ("pending", "unknown_organism")
# A draw takes the first of these labels that any of its specimens has.
_LABEL_PRIORITY: tuple[Label, ...] = (
    "pathogen",
    *_UNRESOLVED,
    "contaminant_only",
    "negative",
    "cancelled",
)


class HourlyOutcomes(NamedTuple):
    """The outcome at each of a patient's instants.

    `until_episode` is infinite where no new episode follows. `inside` is within 14 days of a
    pathogen culture. `unknown` is where a culture in the horizon is pending or has an unknown
    organism, or where one with no time of day could change the answer.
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
    """At each instant, whether a new episode is cultured within 24 hours, in the ICU or after it.

    Outside an episode, the next pathogen culture has none in the 14 days before it, so it is new.
    """
    until = np.full(len(ats), np.inf)
    inside, unsure = np.zeros((2, len(ats)), np.bool_)
    for culture, label in specimens:
        ahead = culture.time - ats
        if label == "pathogen":
            inside |= (ahead <= 0) & (ahead > -EPISODE)
            until = np.where(ahead > 0, np.minimum(until, ahead), until)
        elif label in _UNRESOLVED:
            unsure |= (ahead > 0) & (ahead <= HORIZON)
    until[inside] = np.inf
    unsure &= until > HORIZON
    for culture, label in undated:
        if label in ("pathogen", *_UNRESOLVED):
            reach = DAY + (EPISODE if label == "pathogen" else 0)
            unsure |= (ats >= culture.time - HORIZON) & (ats < culture.time + reach)
    return HourlyOutcomes(until, inside, unsure & ~inside)


class Draw(NamedTuple):
    """One or more blood culture specimens that were taken together, with their combined label."""

    time: int
    label: Label


def draws(specimens: Sequence[Specimen]) -> list[Draw]:
    """Group specimens taken within an hour of the first into one draw, such as a two-arm pair."""
    grouped: list[Draw] = []
    for culture, label in specimens:
        if grouped and culture.time - grouped[-1].time <= HOUR:
            combined = min(label, grouped[-1].label, key=_LABEL_PRIORITY.index)
            grouped[-1] = Draw(grouped[-1].time, combined)
        else:
            grouped.append(Draw(culture.time, label))
    return grouped
