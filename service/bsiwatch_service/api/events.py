"""Routes that take events."""

from dataclasses import asdict

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Event, parse_event
from bsiwatch.errors import EventError
from bsiwatch_service.api.bodies import (
    MOST_EVENTS_SCORED,
    MOST_EVENTS_STORED,
    parse_body,
    read_body,
)
from bsiwatch_service.api.context import Context, context_of
from bsiwatch_service.api.guard import GuardedRoute, JsonResponse, rules
from bsiwatch_service.api.shapes import EventsReceipt, ServedScore
from bsiwatch_service.errors import Unprocessable

router = APIRouter(route_class=GuardedRoute, tags=["Events"])
_LARGE_BODY_BYTES = 100_000


@router.post(
    "/v1/events",
    response_model=EventsReceipt,
    **rules("ingest", 400, 413, 422, 503, body="Events"),
)
async def post_events(request: Request) -> Response:
    """Store events durably and score their patients. One bad event does not sink the rest."""
    context = context_of(request)
    sent = parse_body(await read_body(request), MOST_EVENTS_STORED)["events"]
    catalogue = context.scorer.scorer.catalogue
    events = [_event_or_reason(each, catalogue) for each in sent]
    del sent  # a large request may wait a while, and need not be held twice
    return JsonResponse(await context.intake.take(events))


@router.post(
    "/v1/score", response_model=ServedScore, **rules("ingest", 400, 413, 422, body="EventsToScore")
)
async def post_score(request: Request) -> Response:
    """Score one patient's events, storing nothing. Any bad event refuses the whole request."""
    context, body = context_of(request), await read_body(request)
    if len(body) < _LARGE_BODY_BYTES:
        return _score(context, body)
    async with context.large_work:
        return await run_in_threadpool(_score, context, body)


def _event_or_reason(sent: object, catalogue: Catalogue) -> Event | EventError:
    try:
        return parse_event(sent, catalogue)
    except EventError as error:
        return EventError(str(error))  # a new one, which does not keep its traceback alive


def _score(context: Context, body: bytes) -> Response:
    fields = parse_body(body, MOST_EVENTS_SCORED, "at")
    try:
        score = context.scorer.scorer.score(fields["events"], fields.get("at"))
    except EventError as error:
        raise Unprocessable(str(error)) from None
    served = {"mode": context.settings.mode, "revision": None, "official": False}
    return JsonResponse(asdict(score) | served)
