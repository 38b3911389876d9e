"""Routes that take events."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Event, parse_event
from bsiwatch.errors import EventError
from bsiwatch.formats.messages.translation import Note, label
from bsiwatch_service.errors import Unprocessable
from bsiwatch_service.http.bodies import (
    LARGE_BYTES,
    MAX_EVENTS_SCORED,
    MAX_EVENTS_STORED,
    parse_body,
)
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, principal_of, route_options
from bsiwatch_service.ingest.feed_counters import note_of
from bsiwatch_service.ingest.service import Receipt
from bsiwatch_service.patients.schemas import EventsReceipt, ServedScore

router = APIRouter(route_class=GuardedRoute, tags=["Events"])


class _Unreadable(EventError):
    def __init__(self, reason: str, sender: str | None) -> None:
        super().__init__(reason)
        self.sender = sender


@router.post(
    "/v1/events",
    response_model=EventsReceipt,
    **route_options("ingest", 400, 413, 422, 503, body="Events"),
)
async def post_events(request: Request) -> Response:
    """Store events durably and score their patients. One bad event does not sink the rest."""
    context = context_of(request)

    async def store(body: bytes) -> Response:
        catalogue = context.catalogue
        sent = parse_body(body, MAX_EVENTS_STORED)
        events = _events_or_reasons(sent.pop("events"), catalogue)
        receipt = await context.ingest.take(events)
        _count(context, request, events, receipt)
        return JsonResponse(receipt)

    return await context.bodies.handle(request, store)


@router.post(
    "/v1/score",
    response_model=ServedScore,
    **route_options("ingest", 400, 413, 422, 503, body="EventsToScore"),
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


def _events_or_reasons(given: list[object], catalogue: Catalogue) -> list[Event | EventError]:
    events: list[Event | EventError] = []
    for sent in given:
        try:
            events.append(parse_event(sent, catalogue))
        except EventError as error:
            sender = sent.get("sender") if isinstance(sent, dict) else None
            # A new error, which does not keep its traceback alive.
            events.append(
                _Unreadable(str(error), label(sender) if isinstance(sender, str) else None)
            )
    return events


def _count(context: Context, request: Request, events: list[Any], receipt: Receipt) -> None:
    """A request is one message from each sender in it."""
    senders = {each.sender for each in events}
    if len(senders) == 1 and not receipt.rejected:
        context.feeds.counters.count(senders.pop() or channel_of(request), events)
        return
    reasons = {each.index: each.reason for each in receipt.rejected}
    shares: dict[str | None, tuple[list[Event], list[Note]]] = {each: ([], []) for each in senders}
    for index, event in enumerate(events):
        if index in reasons:
            shares[event.sender][1].append(note_of(reasons[index]))
        else:
            shares[event.sender][0].append(event)
    for sender, (taken, notes) in shares.items():
        context.feeds.counters.count(sender or channel_of(request), taken, notes)


def channel_of(request: Request) -> str:
    """What stands for a sender that does not name itself."""
    return f"key:{principal_of(request).name}"


def _score(context: Context, body: bytes) -> Response:
    fields = parse_body(body, MAX_EVENTS_SCORED, "at")
    try:
        score = context.scorer.scorer.score(fields["events"], fields.get("at"))
    except EventError as error:
        raise Unprocessable(str(error)) from None
    served = {"mode": context.models.registry.mode, "revision": None, "official": False}
    return JsonResponse(asdict(score) | served)
