"""What a merge's survivor keeps: their own details, and the stay that they are in."""

from collections.abc import Iterator, Sequence

from bsiwatch.clinical.events import (
    UNDATED,
    Admission,
    Demographics,
    Discharge,
    Movement,
    Patient,
    PatientEvent,
    StayEvent,
)
from bsiwatch.clinical.movements import sex_and_birth_date, visit_spells
from bsiwatch.clinical.stays import Stay, resolve_stays
from bsiwatch.clinical.visits import cancellation_of, group_visits


def corrections_after_merge(
    survivor: Patient, own: Sequence[PatientEvent], inherited: Sequence[PatientEvent]
) -> list[PatientEvent]:
    """Return the events to store after the inherited ones, so that the survivor's `own` stand.

    The inherited events are stored as they are, so that a resend of one is still a resend.
    """
    own_events = [event for event in own if isinstance(event, StayEvent)]
    other_events = [event for event in inherited if isinstance(event, StayEvent)]
    stays = resolve_stays(own_events)
    corrections = list(_own_details(own_events, stays, other_events))
    if stays and stays[-1].end is None:
        corrections += _ends_of_duplicates(stays[-1].admission, own_events, other_events)
    return [event._replace(patient=survivor) for event in corrections]


def _own_details(
    own: list[StayEvent], stays: list[Stay], inherited: list[StayEvent]
) -> Iterator[StayEvent]:
    sex, birth_date = sex_and_birth_date(event for event in own if isinstance(event, Demographics))
    age = None
    if birth_date is None and stays:
        sex, birth_date, age = stays[-1].admission[3:6]
    if birth_date is None and age is None:
        return
    known_sex = None if sex == "unknown" else sex
    admissions = {event.stay: event for event in inherited if isinstance(event, Admission)}
    for admission in admissions.values():
        yield admission._replace(sex=known_sex or admission.sex, birth_date=birth_date, age=age)
    if others := [event for event in inherited if isinstance(event, Demographics | Movement)]:
        # Its sender makes it new, even if an earlier merge restated the same details.
        sender = f"merge of {len(own)} and {len(inherited)} events"
        yield Demographics(others[0].patient, UNDATED, known_sex, birth_date, sender)


def _ends_of_duplicates(
    present: Admission, own: list[StayEvent], inherited: list[StayEvent]
) -> Iterator[StayEvent]:
    """End each inherited stay that overlaps the survivor's open one, where that one begins."""

    def is_duplicate(admission: Admission, end: int | None) -> bool:
        if admission.stay == present.stay:
            return False
        if end is not None:
            return end > present.time
        # A later admission to another unit is the newest word on where the patient is.
        elsewhere = len({admission.location, present.location} - {None}) == 2
        return not (elsewhere and admission.time > present.time)

    ends = {event.stay: event.time for event in inherited if isinstance(event, Discharge)}
    admissions = {event.stay: event for event in inherited if isinstance(event, Admission)}
    for name, admission in admissions.items():
        if is_duplicate(admission, ends.get(name)):
            yield Discharge(admission.patient, max(admission.time, present.time), name)
    movements = (event for event in (*inherited, *own) if isinstance(event, Movement))
    shared = set(own)  # A visit that both identifiers tell of is one visit.
    for name, visit in group_visits(movements).items():
        spells = visit_spells(name, visit)
        if not spells or not shared.isdisjoint(visit):
            continue
        if is_duplicate(spells[-1].admission, spells[-1].end):
            undoing = cancellation_of(visit, present.time)
            if spells[0].admission.time >= present.time:
                yield undoing
            else:
                yield undoing._replace(time=present.time, kind="discharge", cancelled=False)
