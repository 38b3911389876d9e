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


def inherit(
    survivor: Patient, own: Sequence[PatientEvent], inherited: Sequence[PatientEvent]
) -> list[PatientEvent]:
    """Return the inherited events, and then those that make the survivor's `own` stand.

    Inherited events stay as they are, so that a resend of one is still a resend. Only a stay whose
    name the survivor has used for another is renamed.
    """
    own_events = [event for event in own if isinstance(event, StayEvent)]
    starts = {event.stay: event.time for event in own if isinstance(event, Admission)}
    taken = {
        event.stay
        for event in inherited
        if isinstance(event, Admission) and starts.get(event.stay, event.time) != event.time
    }
    events = [
        event._replace(stay=f"{event.stay[:190]} (merged)")
        if isinstance(event, Admission | Discharge) and event.stay in taken
        else event
        for event in inherited
    ]
    other_events = [event for event in events if isinstance(event, StayEvent)]
    stays = resolve_stays(own_events)
    events += _own_details(own_events, stays, other_events)
    if stays and stays[-1].end is None:
        events += _demotions(stays[-1].admission, own_events, other_events)
    return [event._replace(patient=survivor) for event in events]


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


def _demotions(
    present: Admission, own: list[StayEvent], inherited: list[StayEvent]
) -> Iterator[StayEvent]:
    """Keep each inherited stay from ending the survivor's open one.

    One that is over is cut short. An open one is only marked, since it may yet be the one in use.
    """

    def marker(name: str, admission: Admission) -> Iterator[Movement]:
        # A later admission to another unit is the newest word on where the patient is.
        elsewhere = len({admission.location, present.location} - {None}) == 2
        if not (elsewhere and admission.time > present.time):
            yield Movement(admission.patient, admission.time, name, "duplicate", False)

    ends = {event.stay: event.time for event in inherited if isinstance(event, Discharge)}
    admissions = {event.stay: event for event in inherited if isinstance(event, Admission)}
    admissions.pop(present.stay, None)
    for name, admission in admissions.items():
        if name not in ends:
            yield from marker(name, admission)
        elif ends[name] > admission.time >= present.time:
            yield Discharge(admission.patient, admission.time, name)
    movements = (event for event in (*inherited, *own) if isinstance(event, Movement))
    shared = set(own)  # A visit that both identifiers tell of is one visit.
    for name, visit in group_visits(movements).items():
        spells = visit_spells(name, visit)
        if not spells or not shared.isdisjoint(visit):
            continue
        if spells[-1].end is None:
            yield from marker(name, spells[-1].admission)
        elif spells[-1].admission.time >= present.time:
            yield cancellation_of(visit, present.time)
