"""What holds an alert back, and until when."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from bsiwatch.clinical.cultures import Labeller
from bsiwatch.clinical.events import Culture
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


class Hold(NamedTuple):
    """Why no alert is raised for a patient, and the instant at which that ends."""

    reason: HoldReason
    until: int


def after_cultures(labeller: Labeller, cultures: Sequence[Culture], ats: Integers) -> Integers:
    """At each instant, when the hold of a culture known by then ends, or 0 if there is none."""
    return labeller.until(
        cultures, ats, lambda label: label != "cancelled", CULTURE_HOLD_HOURS * HOUR
    )


def clinical_hold(labeller: Labeller, cultures: Sequence[Culture], at: int) -> Hold | None:
    """The hold that one patient's cultures put on alerts at an instant, if any.

    `cultures` has every version in order of arrival. Only those known by `at` count.
    """
    if not cultures:
        return None
    if until := int(labeller.known_bsi_until(cultures, np.array([at]))[0]):
        return Hold("known_bsi", until)
    until = int(after_cultures(labeller, cultures, np.array([at]))[0])
    return Hold("culture_drawn", until) if until else None
