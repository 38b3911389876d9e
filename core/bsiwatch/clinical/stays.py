"""ICU stays, from a patient's admissions and discharges."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from bsiwatch.clinical.events import Admission, Discharge
from bsiwatch.clinical.schema import birth_day
from bsiwatch.clinical.times import HOUR, to_datetime

# An admission this soon after a discharge is a transfer between units.
TRANSFER_GAP = HOUR


class Stay(NamedTuple):
    """Open from its admission's time up to, but not at, `end`."""

    admission: Admission
    end: int | None = None
    care_began: int | None = None

    def in_care_since(self) -> int:
        """When this unbroken spell of ICU care began, which may have been in another unit."""
        return self.admission.time if self.care_began is None else self.care_began

    def icu_hour(self, at: int) -> int:
        """1 in the clock hour of the admission, 2 in the next, and so on."""
        return at // HOUR - self.admission.time // HOUR + 1

    def age_years(self, at: int) -> int:
        """Completed years. An age given in place of a birth date holds for the whole stay."""
        if self.admission.birth_date is None:
            return int(self.admission.age or 0)
        born, today = birth_day(self.admission.birth_date), to_datetime(at)
        return max(0, today.year - born.year - ((today.month, today.day) < (born.month, born.day)))

    def hours(self, until: int) -> range:
        """The clock hours, up to and with `until`, at whose last instant the stay is open."""
        stop = until + 1 if self.end is None else min(until + 1, self.end // HOUR)
        return range(self.admission.time // HOUR, stop)


def resolve_stays(events: Iterable[Admission | Discharge]) -> list[Stay]:
    """One patient's stays in time order, from their events in order of arrival.

    The last new admission and discharge of each stay count. A patient is in one stay at a time,
    so an admission also ends any stay before it.
    """
    admissions: dict[str, Admission] = {}
    ends: dict[str, int] = {}
    for event in dict.fromkeys(events):
        if isinstance(event, Admission):
            admissions[event.stay] = event
        else:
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
    for stay in reversed(stays):
        if stay.admission.time <= at:
            return stay if stay.end is None or at < stay.end else None
    return None
