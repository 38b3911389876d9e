"""Reading a body of events within stated limits."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from bsiwatch.clinical.events import describe
from bsiwatch_service.errors import RequestError, TooLarge, Unavailable, Unprocessable

MAX_BYTES = 8 * 1024 * 1024
MAX_BYTES_HELD = 3 * MAX_BYTES
LARGE_BYTES = 100_000
MAX_EVENTS_STORED = 10_000
MAX_EVENTS_SCORED = 50_000
Outcome = TypeVar("Outcome")
Shape = TypeVar("Shape", bound=BaseModel)


class BodyReader:
    """Reads bodies, and bounds the bytes that one worker holds for the requests under way."""

    def __init__(self, overloaded: Callable[[], bool]) -> None:
        self._held = 0
        self._overloaded = overloaded

    async def handle(
        self, request: Request, work: Callable[[bytes], Awaitable[Outcome]], urgent: bool = False
    ) -> Outcome:
        """Unless it is `urgent`, a body that could only queue is refused before it is parsed."""
        declared = int(dict(request.scope["headers"]).get(b"content-length", 0))
        chunks = []
        received = 0
        try:
            while max(declared, received) <= MAX_BYTES:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                chunks.append(message["body"])
                received += len(chunks[-1])
                self._held += len(chunks[-1])
                if self._held > MAX_BYTES_HELD and received > LARGE_BYTES:
                    raise Unavailable("too many large requests at once; send the request again")
                if not urgent and self._overloaded():
                    raise Unavailable("the service is overloaded; send the request again")
                if not message["more_body"] and received <= MAX_BYTES:
                    chunks = [b"".join(chunks)]
                    return await work(chunks[0])
            raise TooLarge(f"the body is too large: the limit is {MAX_BYTES} bytes")
        finally:
            self._held -= received


async def read_model(request: Request, shape: type[Shape]) -> Shape:
    """A JSON body, read only once its caller has been let in, and within the limit."""

    async def parse(body: bytes) -> Shape:
        try:
            return shape.model_validate_json(body)
        except ValidationError as error:
            raise Unprocessable(describe(error)) from None

    bodies: BodyReader = request.scope["state"]["context"].bodies
    return await bodies.handle(request, parse, urgent=True)


def parse_body(body: bytes, most_events: int, *optional: str) -> dict[str, Any]:
    """A JSON object with a list of `events`, and no other field but the `optional` ones."""
    too_many = f"there are too many events: the limit is {most_events} in one request"
    # Parsed, a few megabytes of tiny values would fill hundreds.
    if len(body) > 20 * most_events and sum(map(body.count, (b",", b"[", b"{"))) > 20 * most_events:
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
    if len(fields["events"]) > most_events:
        raise TooLarge(too_many)
    return fields
