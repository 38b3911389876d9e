"""Events once they are checked: instants in microseconds, values in catalogue millionths."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, assert_never, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.schema import (
    MAX_AGE,
    AdmissionEvent,
    CultureStatus,
    MovementEvent,
    MovementKind,
    ObservationEvent,
    SentEvent,
    Sex,
    Status,
    Survivor,
    birth_day,
)
from bsiwatch.clinical.times import DAY, to_datetime
from bsiwatch.errors import EventError

# Demographics and merges get this time if their sender gave none. It is not a real instant.
UNDATED = 0


class Patient(NamedTuple):
    """A patient's identifier and the authority that assigned it.

    Equal identifiers from two authorities are two patients. A missing authority is "".
    """

    authority: str
    identifier: str


class Admission(NamedTuple):
    """The start of an ICU stay. A later one for the same `stay` replaces it."""

    patient: Patient
    time: int
    stay: str
    sex: Sex
    birth_date: str | None = None
    age: float | None = None
    location: str | None = None
    bed: str | None = None
    sender: str | None = None


class Discharge(NamedTuple):
    """The end of an ICU stay."""

    patient: Patient
    time: int
    stay: str
    disposition: str | None = None
    sender: str | None = None


class Observation(NamedTuple):
    """One version of a vital sign or lab result, in millionths of its catalogue unit."""

    patient: Patient
    time: int
    variable: str
    millionths: int
    status: Status = "final"
    recorded_at: int | None = None
    id: str | None = None
    sender: str | None = None


class Culture(NamedTuple):
    """One version of a blood culture's result. `time` is when the specimen was drawn."""

    patient: Patient
    time: int
    specimen: str
    status: CultureStatus
    organisms: tuple[str, ...]
    recorded_at: int | None = None
    sender: str | None = None
    part: str | None = None


class Movement(NamedTuple):
    """A step of a hospital visit. `location`, `bed` and `icu` say where it leaves the patient.

    `MovementEvent` describes the other fields.
    """

    patient: Patient
    time: int
    visit: str
    kind: MovementKind
    icu: bool
    location: str | None = None
    bed: str | None = None
    disposition: str | None = None
    cancelled: bool = False
    account: str | None = None
    recorded_at: int | None = None
    sender: str | None = None
    visit_start: int | None = None
    prior_visit: str | None = None
    account_number: str | None = None
    located_at: int | None = None


class Demographics(NamedTuple):
    """An update to a patient's sex or birth date. None leaves a field as it was."""

    patient: Patient
    time: int
    sex: Sex | None = None
    birth_date: str | None = None
    sender: str | None = None


class Merge(NamedTuple):
    """A merge of two identifiers, which retires `patient` in favour of `into`."""

    patient: Patient
    time: int
    into: Patient
    sender: str | None = None


class Reassignment(NamedTuple):
    """A move of one visit's data, or of all data so far, from `patient` to `into`."""

    patient: Patient
    time: int
    into: Patient
    visit: str | None = None
    sender: str | None = None


StayEvent: TypeAlias = Admission | Discharge | Movement | Demographics
# These events belong to one patient, whereas an identity change involves two.
PatientEvent: TypeAlias = StayEvent | Observation | Culture
IdentityChange: TypeAlias = Merge | Reassignment
Event: TypeAlias = PatientEvent | IdentityChange
EventType = Literal[
    "admission",
    "discharge",
    "movement",
    "demographics",
    "observation",
    "culture",
    "merge",
    "reassignment",
]

_validate: Callable[[object], SentEvent] = TypeAdapter(SentEvent).validator.validate_python
_patient = lru_cache(maxsize=64)(Patient)  # A message's events mostly share one patient.


def known_at(event: Event) -> int:
    """When an event became known: its `recorded_at`, but never before it happened."""
    recorded_at: int | None = getattr(event, "recorded_at", None)
    return event.time if recorded_at is None or recorded_at < event.time else recorded_at


def event_type(event: Event) -> EventType:
    """The name by which an event's kind is sent and stored."""
    match event:
        case Observation():
            return "observation"
        case Admission():
            return "admission"
        case Discharge():
            return "discharge"
        case Movement():
            return "movement"
        case Demographics():
            return "demographics"
        case Culture():
            return "culture"
        case Merge():
            return "merge"
        case Reassignment():
            return "reassignment"
        case _:
            assert_never(event)


def parse_event(given: object, catalogue: Catalogue) -> Event:
    """Check one event as sent. Raises `EventError` with the reason if it cannot be used."""
    try:
        sent = _validate(given)
    except ValidationError as error:
        field, _ = _faults(error.errors(include_input=False), skip=1)[0]
        raise EventError(describe(error, skip=1), _field_code(field or "type")) from None
    patient = _patient(sent.get("authority") or "", sent["patient"])
    time = sent["time"]
    sender = sent.get("sender")
    match sent["type"]:
        case "observation":
            return _observation(patient, sent, catalogue)
        case "admission":
            return _admission(patient, sent)
        case "discharge":
            return Discharge(patient, time, sent["stay"], sent.get("disposition"), sender)
        case "movement":
            return _movement(patient, sent)
        case "demographics":
            birth_date = sent.get("birth_date")
            if birth_date and time != UNDATED:
                check_birth(birth_date, time, "event")
            return Demographics(patient, time, sent.get("sex"), birth_date, sender)
        case "merge":
            return Merge(patient, time, _patient_of(sent["into"]), sender)
        case "reassignment":
            return Reassignment(patient, time, _patient_of(sent["into"]), sent.get("visit"), sender)
        case "culture":
            return Culture(
                patient,
                time,
                sent["specimen"],
                sent["status"],
                tuple(sorted(set(sent["organisms"]))),
                sent.get("recorded_at"),
                sender,
                sent.get("part"),
            )
        case _:
            assert_never(sent)


def describe(error: ValidationError, skip: int = 0) -> str:
    """One line naming the first few faulty fields, without the first `skip` parts of each path."""
    return describe_faults(error.errors(include_url=False, include_input=False), skip)


def describe_faults(errors: Sequence[ErrorDetails], skip: int) -> str:
    faults = _faults(errors, skip)
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def _faults(errors: Sequence[ErrorDetails], skip: int) -> list[tuple[str, str]]:
    faults = []
    for fault in errors[:5]:
        field = ".".join(str(part)[:40] for part in fault["loc"][skip:])
        message = fault["msg"].removeprefix("Value error, ")[:300]
        if fault["type"] in ("union_tag_invalid", "union_tag_not_found"):
            field = "type"
            message = f"must be one of {', '.join(get_args(EventType))}"
        elif fault["type"] == "extra_forbidden":
            message = "unknown field"
        elif fault["type"] == "string_pattern_mismatch":
            message = "must not hold control characters"
        faults.append((field, message))
    return faults


def _field_code(field: str) -> str:
    return f"the field {field} is missing, unknown or not valid"


def check_birth(birth_date: str, time: int, occasion: str) -> None:
    """Raise unless someone with this birth date can be alive at `time`."""
    # A birth date has no time zone, so it may be a day ahead of the occasion in UTC.
    born = birth_day(birth_date)
    today = to_datetime(time + DAY).date()
    if born > today or today.year - born.year > MAX_AGE:
        raise EventError(
            f"birth_date: {birth_date} is after the {occasion}, or over {MAX_AGE} years before it",
            _field_code("birth_date"),
        )


def _observation(patient: Patient, sent: ObservationEvent, catalogue: Catalogue) -> Observation:
    variable = catalogue[sent["variable"]]
    status = sent.get("status") or "final"
    identifier = sent.get("id")
    value = sent.get("value")
    unit = sent.get("unit")
    if status == "retracted" and identifier is not None:
        millionths = 0  # What is being withdrawn may well be impossible, so it is not checked.
    elif value is None:
        raise EventError("value: a number is required", _field_code("value"))
    elif unit is None:
        units = ", ".join(variable.units)
        raise EventError(f"unit: required; {variable.name} takes {units}", _field_code("unit"))
    else:
        millionths = variable.millionths(value, unit)
    time = sent["time"]
    recorded_at = sent.get("recorded_at")
    fields = (patient, time, variable.name, millionths, status, recorded_at, identifier)
    # A named tuple's own constructor takes twice as long, and this is the hottest line in ingest.
    return tuple.__new__(Observation, (*fields, sent.get("sender")))


def _patient_of(sent: Survivor) -> Patient:
    return Patient(sent.get("authority") or "", sent["patient"])


def _movement(patient: Patient, sent: MovementEvent) -> Movement:
    if sent["kind"] == "renumber" and not sent.get("prior_visit"):
        raise EventError("prior_visit: a renumber needs it", _field_code("prior_visit"))
    if (visit_start := sent.get("visit_start")) is not None and visit_start > sent["time"]:
        raise EventError("visit_start: it must not be after time", _field_code("visit_start"))
    return Movement(
        patient,
        sent["time"],
        sent["visit"],
        sent["kind"],
        sent["icu"],
        sent.get("location"),
        sent.get("bed"),
        sent.get("disposition"),
        sent.get("cancelled") or False,
        sent.get("account"),
        sent.get("recorded_at"),
        sent.get("sender"),
        visit_start,
        sent.get("prior_visit"),
        sent.get("account_number"),
        sent.get("located_at"),
    )


def _admission(patient: Patient, sent: AdmissionEvent) -> Admission:
    birth_date = sent.get("birth_date")
    age = sent.get("age")
    if (birth_date is None) == (age is None):
        raise EventError("an admission needs either birth_date or age, and not both")
    if birth_date is not None:
        check_birth(birth_date, sent["time"], "admission")
    return Admission(
        patient,
        sent["time"],
        sent["stay"],
        sent["sex"],
        birth_date,
        age,
        sent.get("location"),
        sent.get("bed"),
        sent.get("sender"),
    )
