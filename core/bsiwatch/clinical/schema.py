"""Events as senders write them. These schemas are the public contract, published in OpenAPI."""

import re
from datetime import date
from functools import lru_cache
from typing import Annotated, Literal, NotRequired

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict

from bsiwatch.clinical.times import parse_time
from bsiwatch.errors import EventError

MAX_AGE = 130


def _date_as_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


@lru_cache(maxsize=16_384)
def birth_day(text: str) -> date:
    """The first day that a birth date can mean: it may give only a year, or a year and month."""
    try:
        if re.fullmatch(r"\d{4}(-\d\d){0,2}", text, re.ASCII):
            return date.fromisoformat(f"{text}-01-01"[:10])
    except ValueError:
        pass
    raise EventError(f"{text[:40]!r} is not a date such as 1958-03-14, 1958-03 or 1958")


def _check_birth_date(text: str) -> str:
    birth_day(text)
    return text


Instant = Annotated[
    int, PlainValidator(parse_time), WithJsonSchema({"type": "string", "format": "date-time"})
]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Number = Annotated[float, Field(allow_inf_nan=False)]
BirthDate = Annotated[str, BeforeValidator(_date_as_text), AfterValidator(_check_birth_date)]
Sex = Literal["female", "male", "unknown"]
Status = Literal["preliminary", "final", "corrected", "retracted"]
CultureStatus = Literal["pending", "preliminary", "final", "corrected", "retracted", "cancelled"]
MovementKind = Literal["admit", "transfer", "discharge", "update", "renumber", "duplicate"]

# A misspelt field would otherwise be dropped, and its default used, with no error.
_STRICT = ConfigDict(extra="forbid", strict=True)


class _Event(TypedDict):
    patient: Name
    time: Instant
    authority: NotRequired[Name | None]
    sender: NotRequired[Name | None]


@with_config(_STRICT)
class AdmissionEvent(_Event):
    """Opens an ICU stay. Needs `birth_date` or `age`. Send it again to change the bed."""

    type: Literal["admission"]
    stay: Name
    sex: Sex
    birth_date: NotRequired[BirthDate | None]
    age: NotRequired[Annotated[Number, Field(ge=0, le=MAX_AGE)] | None]
    location: NotRequired[Name | None]
    bed: NotRequired[Name | None]


@with_config(_STRICT)
class DischargeEvent(_Event):
    """Closes an ICU stay."""

    type: Literal["discharge"]
    stay: Name
    disposition: NotRequired[Name | None]


@with_config(_STRICT)
class ObservationEvent(_Event):
    """A vital sign or lab result. Only a retraction by `id` may leave out `value` and `unit`."""

    type: Literal["observation"]
    variable: Name
    value: NotRequired[Number | None]
    unit: NotRequired[Name | None]
    id: NotRequired[Name | None]
    status: NotRequired[Status | None]
    recorded_at: NotRequired[Instant | None]


@with_config(_STRICT)
class CultureEvent(_Event):
    """A blood culture, drawn at `time`. A final one with no organisms is no growth.

    Results for one specimen that name different `part`s, such as two bottles, add up. Otherwise
    each replaces the one before.
    """

    type: Literal["culture"]
    specimen: Name
    status: CultureStatus
    organisms: Annotated[list[Name], Field(max_length=50)]
    part: NotRequired[Name | None]
    recorded_at: NotRequired[Instant | None]


@with_config(_STRICT)
class MovementEvent(_Event):
    """A step of a hospital visit. Moving into an ICU opens a stay, and moving out closes it.

    `cancelled` undoes the step of that kind at `time`, or else the latest one. Steps that share an
    `account` replace those of earlier accounts: all of them if the first is an admit, and otherwise
    those from its time on.

    An `update` says where the patient is, but not since when. Its `visit_start` is when they came
    to the hospital. An admit's `located_at` is a later time at which its location is known to hold:
    it counts only from then if earlier steps put the patient elsewhere. A discharge with it only
    repeats an earlier one, and so does not undo that one's cancellation. A `renumber` says only
    that `prior_visit` and `visit` are one visit. A `duplicate` says only that `visit`, or the stay
    of that name, gives way to any other that is open.
    """

    type: Literal["movement"]
    visit: Name
    kind: MovementKind
    icu: bool
    location: NotRequired[Name | None]
    bed: NotRequired[Name | None]
    disposition: NotRequired[Name | None]
    cancelled: NotRequired[bool | None]
    account: NotRequired[Name | None]
    recorded_at: NotRequired[Instant | None]
    visit_start: NotRequired[Instant | None]
    prior_visit: NotRequired[Name | None]
    account_number: NotRequired[Name | None]
    located_at: NotRequired[Instant | None]


@with_config(_STRICT)
class DemographicsEvent(_Event):
    """The sex and birth date for stays that movements open. One of unknown age is not scored."""

    type: Literal["demographics"]
    sex: NotRequired[Sex | None]
    birth_date: NotRequired[BirthDate | None]


@with_config(_STRICT)
class Survivor(TypedDict):
    """The identifier that stays in use after a merge."""

    patient: Name
    authority: NotRequired[Name | None]


@with_config(_STRICT)
class MergeEvent(_Event):
    """Retires the identifier `patient`. Its events, past and future, belong to `into`."""

    type: Literal["merge"]
    into: Survivor


@with_config(_STRICT)
class ReassignmentEvent(_Event):
    """Gives what was recorded under `patient` up to `time` to `into`, and withdraws it there.

    With `visit`, which may be a stay's name or an account number, only that visit and its results
    move. The two identifiers stay two patients.
    """

    type: Literal["reassignment"]
    into: Survivor
    visit: NotRequired[Name | None]


SentEvent = Annotated[
    AdmissionEvent
    | DischargeEvent
    | ObservationEvent
    | CultureEvent
    | MovementEvent
    | DemographicsEvent
    | MergeEvent
    | ReassignmentEvent,
    Field(discriminator="type"),
]
