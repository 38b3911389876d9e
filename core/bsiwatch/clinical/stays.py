"""ICU stays, from a patient's admissions, discharges and movements."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from bsiwatch.clinical.events import Admission, Demographics, Discharge, Movement, StayEvent
from bsiwatch.clinical.movements import icu_stay_events
from bsiwatch.clinical.schema import MAX_AGE, birth_day
from bsiwatch.clinical.times import HOUR, to_datetime

# An admission this soon after a discharge is a transfer between units.
TRANSFER_GAP = HOUR


class Stay(NamedTuple):
    """An ICU stay, which is open from its admission's time up to, but not including, `end`."""

    admission: Admission
    end: int | None = None
    care_began: int | None = None

    def in_care_since(self) -> int:
        """When this unbroken period of ICU care began, which may have been in another unit."""
        return self.admission.time if self.care_began is None else self.care_began

    def icu_hour(self, at: int) -> int:
        """The hour of the stay: 1 in the clock hour of the admission, 2 in the next, and so on."""
        return at // HOUR - self.admission.time // HOUR + 1

    def age_years(self, at: int) -> float:
        """Completed years, or NaN if unknown. An age given as such holds for the whole stay."""
        if self.admission.birth_date is None:
            return math.nan if self.admission.age is None else int(self.admission.age)
        born = birth_day(self.admission.birth_date)
        today = to_datetime(at)
        years = today.year - born.year - ((today.month, today.day) < (born.month, born.day))
        # Undated demographics cannot be checked when they come, and may hold a placeholder.
        return max(0, years) if -1 <= years <= MAX_AGE + 1 else math.nan

    def hours(self, until: int) -> range:
        """The clock hours, up to and including `until`, at whose last instant the stay is open."""
        stop = until + 1 if self.end is None else min(until + 1, self.end // HOUR)
        return range(self.admission.time // HOUR, stop)


def resolve_stays(events: Iterable[StayEvent]) -> list[Stay]:
    """One patient's stays in time order, from their events in order of arrival.

    The last new admission and discharge of each stay count. A patient is in one stay at a time,
    so an admission also ends any stay before it.
    """
    admissions: dict[str, Admission] = {}
    ends: dict[str, int] = {}
    distinct = list(dict.fromkeys(events))
    if movements := [event for event in distinct if isinstance(event, Movement)]:
        distinct += icu_stay_events(
            movements, [event for event in distinct if isinstance(event, Demographics)]
        )
    for event in distinct:
        if isinstance(event, Admission):
            admissions[event.stay] = event
        elif isinstance(event, Discharge):
            ends[event.stay] = event.time
    ordered = sorted(admissions.values(), key=lambda admission: (admission.time, admission.stay))
    for earlier, later in pairwise(ordered):
        ends[earlier.stay] = min(later.time, ends.get(earlier.stay, later.time))
    stays: list[Stay] = []
    for admission in ordered:
        transferred = stays and admission.time - ends[stays[-1].admission.stay] <= TRANSFER_GAP
        began = stays[-1].in_care_since() if transferred else None
        stays.append(Stay(admission, ends.get(admission.stay), began))
    return stays


def open_stay(stays: Sequence[Stay], at: int) -> Stay | None:
    """The stay that is open at an instant, if any. `stays` must be in time order."""
    for stay in reversed(stays):
        if stay.admission.time <= at:
            return stay if stay.end is None or at < stay.end else None
    return None
