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
    LARGE_BYTES,
    MOST_EVENTS_SCORED,
    MOST_EVENTS_STORED,
    parse_body,
)
from bsiwatch_service.api.context import Context, context_of
from bsiwatch_service.api.guard import GuardedRoute, JsonResponse, rules
from bsiwatch_service.api.shapes import EventsReceipt, ServedScore
from bsiwatch_service.errors import Unprocessable

router = APIRouter(route_class=GuardedRoute, tags=["Events"])


@router.post(
    "/v1/events",
    response_model=EventsReceipt,
    **rules("ingest", 400, 413, 422, 503, body="Events"),
)
async def post_events(request: Request) -> Response:
    """Store events durably and score their patients. One bad event does not sink the rest."""
    context = context_of(request)

    async def store(body: bytes) -> Response:
        catalogue = context.scorer.scorer.catalogue
        sent = parse_body(body, MOST_EVENTS_STORED)
        events = [_event_or_reason(each, catalogue) for each in sent.pop("events")]
        return JsonResponse(await context.intake.take(events))

    return await context.bodies.handle(request, store)


@router.post(
    "/v1/score",
    response_model=ServedScore,
    **rules("ingest", 400, 413, 422, 503, body="EventsToScore"),
)
async def post_score(request: Request) -> Response:
    """Score one patient's events, storing nothing. Any bad event refuses the whole request."""
    context = context_of(request)

    async def score(body: bytes) -> Response:
        if len(body) < LARGE_BYTES:
            return _score(context, body)
        async with context.large_work:
            return await run_in_threadpool(_score, context, body)

    return await context.bodies.handle(request, score)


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
