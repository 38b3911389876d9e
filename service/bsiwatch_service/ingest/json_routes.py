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
from bsiwatch_service.http.bodies import LARGE_BYTES, BodyReader, LargeWork
from bsiwatch_service.http.dependencies import get_service
from bsiwatch_service.http.guard import GuardedRoute, principal_of, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.ingest.feed_counters import FeedCounters
from bsiwatch_service.ingest.json_schemas import (
    MAX_EVENTS_SCORED,
    MAX_EVENTS_STORED,
    EventsReceipt,
    parse_body,
)
from bsiwatch_service.ingest.service import IngestService, Receipt
from bsiwatch_service.ingest.unclear_cultures import UnclearCultures
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.schemas import ServedScore

router = APIRouter(route_class=GuardedRoute, tags=["Events"])


class _Unreadable(EventError):
    def __init__(self, error: EventError, sender: str | None) -> None:
        super().__init__(str(error), error.code)
        self.sender = sender


@router.post(
    "/v1/events",
    response_model=EventsReceipt,
    **route_options("ingest", 400, 413, 422, 503, body="Events"),
)
async def post_events(request: Request) -> Response:
    """Store events durably and score their patients. One bad event does not sink the rest."""
    ingest = get_service(request, IngestService)

    async def store(body: bytes) -> Response:
        sent = parse_body(body, MAX_EVENTS_STORED)
        events = _events_or_reasons(sent.pop("events"), get_service(request, Catalogue))
        receipt = await ingest.ingest(events)
        unclear = get_service(request, UnclearCultures)
        await unclear.keep(events, receipt.rejected, channel_of(request))
        _count(request, events, receipt)
        answer = {
            "accepted": receipt.accepted,
            "duplicates": receipt.duplicates,
            "rejected": [
                {"index": index, "reason": str(error)} for index, error in receipt.rejected
            ],
            "journalled_only": receipt.journalled_only,
            "scores": receipt.scores,
        }
        return JsonResponse(answer)

    return await get_service(request, BodyReader).handle(
        request, store, ingest.coalescer.overloaded
    )


@router.post(
    "/v1/score",
    response_model=ServedScore,
    **route_options("ingest", 400, 413, 422, 503, body="EventsToScore"),
)
async def post_score(request: Request) -> Response:
    """Score one patient's events, storing nothing. Any bad event refuses the whole request."""
    models = get_service(request, ModelService)
    overloaded = get_service(request, IngestService).coalescer.overloaded

    async def score(body: bytes) -> Response:
        if len(body) < LARGE_BYTES:
            return _score(models, body)
        async with get_service(request, LargeWork):
            return await run_in_threadpool(_score, models, body)

    return await get_service(request, BodyReader).handle(request, score, overloaded)


def _events_or_reasons(raw_events: list[object], catalogue: Catalogue) -> list[Event | EventError]:
    events: list[Event | EventError] = []
    for sent in raw_events:
        try:
            events.append(parse_event(sent, catalogue))
        except EventError as error:
            sender = sent.get("sender") if isinstance(sent, dict) else None
            # A new error is made, so that the old one's traceback is not kept alive.
            events.append(_Unreadable(error, label(sender) if isinstance(sender, str) else None))
    return events


def _count(request: Request, events: list[Any], receipt: Receipt) -> None:
    """Count a request as one message from each sender in it."""
    counters = get_service(request, FeedCounters)
    senders = {event.sender for event in events}
    if len(senders) == 1 and not receipt.rejected:
        counters.count(senders.pop() or channel_of(request), events)
        return
    errors = dict(receipt.rejected)
    by_sender: dict[str | None, tuple[list[Event], list[Note]]] = {
        sender: ([], []) for sender in senders
    }
    for index, event in enumerate(events):
        if index in errors:
            by_sender[event.sender][1].append(Note("rejected", 0, errors[index].code[:120]))
        else:
            by_sender[event.sender][0].append(event)
    for sender, (taken, notes) in by_sender.items():
        counters.count(sender or channel_of(request), taken, notes)


def channel_of(request: Request) -> str:
    """Return the name used for a sender that does not name itself."""
    return f"key:{principal_of(request).name}"


def _score(models: ModelService, body: bytes) -> Response:
    fields = parse_body(body, MAX_EVENTS_SCORED, "at")
    try:
        score = models.champion().score(fields["events"], fields.get("at"))
    except EventError as error:
        raise Unprocessable(str(error)) from None
    served = {"mode": models.registry.mode, "revision": None, "official": False}
    return JsonResponse(asdict(score) | served)
