"""The JSON that the event routes take and give. They read and write it by hand, for speed."""

from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from bsiwatch.clinical.schema import Instant, SentEvent
from bsiwatch_service.errors import RequestError, TooLarge, Unprocessable
from bsiwatch_service.http.responses import Schema
from bsiwatch_service.patients.schemas import ServedScore

MAX_EVENTS_STORED = 10_000
MAX_EVENTS_SCORED = 50_000
_EXAMPLE: Any = {
    "events": [
        {
            "type": "admission",
            "patient": "p1",
            "stay": "s1",
            "time": "2026-03-02T08:00:00Z",
            "birth_date": "1958-03-14",
            "sex": "female",
        },
        *(
            {
                "type": "observation",
                "patient": "p1",
                "variable": variable,
                "value": value,
                "unit": unit,
                "time": "2026-03-02T08:10:00Z",
            }
            for variable, value, unit in [
                ("heart_rate", 118, "/min"),
                ("map", 61, "mm[Hg]"),
                ("temperature", 39.1, "Cel"),
            ]
        ),
    ]
}


@with_config(ConfigDict(json_schema_extra={"examples": [_EXAMPLE]}))
class Events(TypedDict):
    """Events of any patients, in any order."""

    events: list[SentEvent]


class EventsToScore(Events):
    """One patient's events. `at` defaults to when the newest of them was known."""

    at: NotRequired[Instant | None]


BODIES: dict[str, type] = {"Events": Events, "EventsToScore": EventsToScore}


class Rejection(Schema):
    """An event that was not stored, by its index in the request."""

    index: int
    reason: str


class EventsReceipt(Schema):
    """What became of a request's events. Each is accepted, a duplicate or rejected.

    `journalled_only` lists the accepted events that are older than the retention, and so are kept
    in the archive but change no score. `scores` has one for each patient with a usable event.
    """

    accepted: int
    duplicates: int
    rejected: list[Rejection]
    journalled_only: list[int]
    scores: list[ServedScore]


def parse_body(body: bytes, max_events: int, *optional: str) -> dict[str, Any]:
    """Return a JSON object with a list of `events`, and no other field but the `optional` ones."""
    too_many = f"there are too many events: the limit is {max_events} in one request"
    # Parsed, a few megabytes of tiny values would fill hundreds.
    if len(body) > 20 * max_events and sum(map(body.count, (b",", b"[", b"{"))) > 20 * max_events:
        raise TooLarge(too_many)
    try:
        # NaN is let through here so that it sinks only its own event.
        fields = from_json(body, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("events"), list):
        raise Unprocessable('the body must be an object with a list of events: {"events": [...]}')
    if len(fields) > 1 and (unknown := fields.keys() - {"events", *optional}):
        raise Unprocessable(f"unknown field {min(unknown)[:40]!r} in the body")
    if len(fields["events"]) > max_events:
        raise TooLarge(too_many)
    return fields
