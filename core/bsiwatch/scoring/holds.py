"""What holds an alert back, and until when."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bsiwatch.clinical.cultures import EPISODE, CultureRule, Labeller
from bsiwatch.clinical.events import Culture, known_at
from bsiwatch.clinical.times import HOUR
from bsiwatch.windows.builder import Integers

CULTURE_HOLD_HOURS = 24
FAULT_HOLD_HOURS = 4
HoldReason = Literal["culture_drawn", "known_bsi", "input_fault"]
HOLD_WORDS: dict[HoldReason, str] = {
    "culture_drawn": f"a blood culture was drawn in the last {CULTURE_HOLD_HOURS} hours",
    "known_bsi": "a bloodstream infection is already known",
    "input_fault": "the unit's data has a feed or drift alarm",
}
# Whether a specimen was cancelled does not depend on a site's organisms.
_PLAIN = Labeller(CultureRule())


class Hold(NamedTuple):
    reason: HoldReason
    until: int


def after_cultures(cultures: Sequence[Culture], ats: Integers) -> Integers:
    """At each instant, when the hold of a culture known by then ends, or 0 if there is none."""
    until = np.zeros(len(ats), np.int64)
    if not cultures:
        return until
    reports = np.unique([known_at(each) for each in cultures])
    heard = np.searchsorted(reports, ats, "right")
    for count in set(heard.tolist()) - {0}:
        so_far = _PLAIN.specimens(each for each in cultures if known_at(each) <= reports[count - 1])
        if drawn := [culture.time for culture, label in so_far if label != "cancelled"]:
            until[heard == count] = max(drawn) + CULTURE_HOLD_HOURS * HOUR
    return np.where(ats < until, until, 0)


def clinical_hold(labeller: Labeller, cultures: Sequence[Culture], at: int) -> Hold | None:
    """From one patient's culture versions, in order of arrival. Only those known by `at` count."""
    if not cultures:
        return None
    specimens = labeller.specimens(each for each in cultures if known_at(each) <= at)
    grew = [culture.time + EPISODE for culture, label in specimens if label == "pathogen"]
    if grew and at < max(grew):
        return Hold("known_bsi", max(grew))
    until = int(after_cultures(cultures, np.array([at]))[0])
    return Hold("culture_drawn", until) if until else None
