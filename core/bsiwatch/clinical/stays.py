"""ICU stays, from a patient's admissions, discharges and movements."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bsiwatch.clinical.events import Admission, Demographics, Discharge, Movement, StayEvent
from bsiwatch.clinical.movements import Spell, departure_of, sex_and_birth_date, visit_spells
from bsiwatch.clinical.schema import MAX_AGE, birth_day
from bsiwatch.clinical.times import HOUR, to_datetime
from bsiwatch.clinical.visits import group_visits

# ICU care goes on across an absence of up to this long, such as a trip to theatre.
MAX_ABSENCE = 24 * HOUR
# A stay no longer than this, inside one that has not ended, may be a slip in registration.
MAX_SHORT_STAY = 24 * HOUR


class Stay(NamedTuple):
    """An ICU stay, which is open from its admission's time up to, but not including, `end`.

    `assumed_since` is set where the start of ICU care is not known. It is when the patient came
    to the hospital.
    """

    admission: Admission
    end: int | None = None
    care_began: int | None = None
    assumed_since: int | None = None

    @property
    def start_assumed(self) -> bool:
        return self.assumed_since is not None

    def in_care_since(self) -> int:
        """When this period of ICU care began, which may have been in an earlier stay."""
        return self.admission.time if self.care_began is None else self.care_began

    def eligible_since(self) -> int:
        """The earliest that ICU care can have begun. Doubt must not keep a score back."""
        return min(self.in_care_since(), self.assumed_since or self.admission.time)

    def icu_hour(self, at: int) -> int:
        """The hour of ICU care: 1 in the clock hour in which it began, 2 in the next, and so on."""
        return at // HOUR - self.in_care_since() // HOUR + 1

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

    A patient is in one stay at a time, so an admission ends any stay before it, unless that one
    surrounds it.
    """
    kept: list[Spell] = []
    for spell in sorted(_spells(events), key=lambda spell: spell.admission[1:3]):
        start = spell.admission.time
        if spell.end is not None and spell.end <= start:
            continue
        if kept and (kept[-1].end is None or kept[-1].end > start):
            if _surrounds(kept[-1], spell):
                continue
            kept[-1] = kept[-1]._replace(end=start)
        kept.append(spell)
    stays: list[Stay] = []
    for admission, end, assumed_since, *_ in kept:
        if stays and admission.time - (stays[-1].end or 0) <= MAX_ABSENCE:
            stays.append(Stay(admission, end, stays[-1].in_care_since(), stays[-1].assumed_since))
        else:
            stays.append(Stay(admission, end, None, assumed_since))
    return stays


def restates(event: StayEvent) -> bool:
    """Whether an event gives the patient's present place, with nothing to say when it was sent."""
    if isinstance(event, Movement):
        return event.kind == "admit" and bool(event.account) and not event.recorded_at
    return isinstance(event, Admission)


def without_resends(events: Iterable[StayEvent]) -> list[StayEvent]:
    """Drop repeats, but for those that put the patient back in an ICU bed.

    The service's commit.lua applies the same rule.
    """
    distinct: dict[StayEvent, None] = {}
    latest: dict[object, StayEvent] = {}
    for event in events:
        subject = (type(event), event[2])  # This is the stay or the visit, where it matters.
        if event in distinct:
            in_icu = not isinstance(event, Movement) or event.icu
            if not (in_icu and restates(event) and restates(latest[subject])):
                continue
            del distinct[event]
        distinct[event] = None
        latest[subject] = event
    return list(distinct)


def _spells(events: Iterable[StayEvent]) -> list[Spell]:
    """Each stay as its own events tell it. Its last admission and last new discharge count."""
    distinct = without_resends(events)
    spells = {event.stay: Spell(event) for event in distinct if isinstance(event, Admission)}
    departures: list[int] = []
    duplicates = set()
    if movements := [event for event in distinct if isinstance(event, Movement)]:
        person = sex_and_birth_date(event for event in distinct if isinstance(event, Demographics))
        for name, visit in group_visits(movements).items():
            own = {spell.admission.stay: spell for spell in visit_spells(name, visit, *person)}
            spells |= own
            departures += filter(None, [departure_of(visit)])
            if any(movement.kind == "duplicate" for movement in visit):
                duplicates |= {name, *own}
    ends = {event.stay: event.time for event in distinct if isinstance(event, Discharge)}

    def end_of(name: str, spell: Spell) -> int | None:
        last_seen = max(spell.admission.time, spell.confirmed_at)
        later = (time for time in departures if time > last_seen)
        return spell.end or ends.get(name) or min(later, default=None)

    return [
        spell._replace(end=end_of(name, spell), is_duplicate=name in duplicates)
        for name, spell in spells.items()
    ]


def _surrounds(outer: Spell, inner: Spell) -> bool:
    """Whether a stay goes on in spite of one that begins during it."""
    if inner.end is None:
        return inner.is_duplicate and not outer.is_duplicate
    if outer.end is not None:
        return outer.end > inner.end
    is_slip = inner.end - inner.admission.time <= MAX_SHORT_STAY and not inner.follows_patient
    return outer.confirmed_at > inner.end or (is_slip and not outer.is_duplicate)


def open_stay(stays: Sequence[Stay], at: int) -> Stay | None:
    """The stay that is open at an instant, if any. `stays` must be in time order."""
    for stay in reversed(stays):
        if stay.admission.time <= at:
            return stay if stay.end is None or at < stay.end else None
    return None
