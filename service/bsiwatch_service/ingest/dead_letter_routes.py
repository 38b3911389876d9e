"""Routes that show each sender's state, and the messages that were kept."""

from dataclasses import asdict
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.times import format_time
from bsiwatch.evaluation.drift.report import FEED_KINDS
from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, principal_of, route_options
from bsiwatch_service.ingest.dead_letter_store import DeadLetterKey, Queue
from bsiwatch_service.monitoring.feed_monitor import SenderState

router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])

MessageId = Annotated[str, Path(alias="id")]
After = Annotated[str, Query(description="The `next` of the page before", pattern=r"^(\d+-\w+)?$")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class FeedAlarm(BaseModel):
    """`silent` and `rejects` name a sender. The others name a unit, and perhaps a variable."""

    kind: Literal["silent", "rejects", "vanished", "insufficient_data"]
    message: str
    sender: str | None = None
    unit: str | None = None
    variable: str | None = None


class FeedsReport(BaseModel):
    since: str = Field(description="When the counts start: yesterday's first instant, in UTC")
    senders: list[SenderState]
    alarms: list[FeedAlarm]
    kept: dict[Queue, int]


class KeptMessage(BaseModel):
    id: str
    received_at: str
    shelf: Queue
    format: str
    sender: str
    reasons: list[str] = Field(description="Each starts with its segment's or entry's number")


class KeptMessages(BaseModel):
    messages: list[KeptMessage]
    next: str | None


class Replayed(BaseModel):
    """How many were replayed, and how many of those are still kept on each shelf."""

    replayed: int
    rejected: int
    unmapped: int
    next: str | None


@router.get("/v1/monitoring/feeds", response_model=FeedsReport, **route_options("monitor"))
async def get_feeds(request: Request) -> Response:
    """Each sender's last message, lag, rejects and unmapped codes, and the feeds' alarms."""
    context = context_of(request)
    await context.feeds.flush()
    since, senders, alarms = await context.feeds.watch.report()
    drift = await context.findings.stored("drift") or {}
    raised = [each._asdict() for each in alarms]
    raised += [each for each in drift.get("alarms", ()) if each["kind"] in FEED_KINDS]
    report = {
        "since": format_time(since),
        "senders": list(map(asdict, senders)),
        "alarms": [FeedAlarm(**each).model_dump() for each in raised],
        "kept": await context.feeds.kept.store.sizes(),
    }
    return JsonResponse(report)


@router.delete("/v1/monitoring/feeds/{sender:path}", status_code=204, **route_options("admin", 404))
async def forget_sender(request: Request, sender: str) -> Response:
    """Forget a sender that has been retired, which ends its alarms."""
    context = context_of(request)
    if not await context.feeds.watch.forget(sender):
        raise NotFound("no such sender")
    await context.audit.change(principal_of(request).name, "forget_sender", {"sender": sender})
    return Response(status_code=204)


@router.get("/v1/rejects", response_model=KeptMessages, **route_options("admin", 422))
async def list_rejects(
    request: Request, shelf: Queue | None = None, after: After = "", limit: Limit = 100
) -> Response:
    """The messages kept for a reject or an unmapped code, oldest first. This is patient data."""
    context = context_of(request)
    labels, following = await _page(context, shelf, after, limit)
    await context.audit.change(principal_of(request).name, "list_rejects", {"count": len(labels)})
    messages = []
    for label, packed in zip(labels, await context.feeds.kept.store.notes(labels), strict=True):
        if packed is not None:
            own = {"id": label.id, "received_at": format_time(label.received_at)}
            messages.append(KeptMessage(**own, shelf=label.shelf, **orjson.loads(packed)))
    return JsonResponse(KeptMessages(messages=messages, next=following).model_dump())


@router.post("/v1/rejects/replay", response_model=Replayed, **route_options("admin", 422))
async def replay_rejects(
    request: Request, shelf: Queue | None = None, after: After = "", limit: Limit = 100
) -> Response:
    """Take kept messages again, oldest first, under the site map that the service has now."""
    context = context_of(request)
    labels, following = await _page(context, shelf, after, limit)
    await context.audit.change(principal_of(request).name, "replay_rejects", {"count": len(labels)})
    counts = {"replayed": len(labels), "rejected": 0, "unmapped": 0}
    for label in labels:
        if kept := await context.feeds.replay(label):
            counts[kept.shelf] += 1
    return JsonResponse(counts | {"next": following})


@router.get("/v1/rejects/{id}", response_class=Response, **route_options("admin", 404, 422))
async def get_reject(request: Request, name: MessageId) -> Response:
    """A kept message, byte for byte."""
    context = context_of(request)
    (body, *_) = await context.feeds.kept.store.bodies(await _named(context, name))
    await context.audit.change(principal_of(request).name, "read_reject", {"id": name})
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(body, headers=headers, media_type="application/octet-stream")


@router.delete("/v1/rejects/{id}", status_code=204, **route_options("admin", 404, 422))
async def delete_reject(request: Request, name: MessageId) -> Response:
    """Discard a kept message."""
    context = context_of(request)
    labels = await _named(context, name)
    await context.audit.change(principal_of(request).name, "delete_reject", {"id": name})
    await context.feeds.kept.store.remove(labels)
    return Response(status_code=204)


async def _named(context: Context, name: str) -> list[DeadLetterKey]:
    if labels := [each for each in await context.feeds.kept.store.labels() if each.id == name]:
        return labels
    raise NotFound("no such message is kept")


async def _page(
    context: Context, shelf: Queue | None, after: str, limit: int
) -> tuple[list[DeadLetterKey], str | None]:
    await context.feeds.flush()
    time, _, name = after.partition("-")
    labels = [
        each
        for each in await context.feeds.kept.store.labels()
        if shelf in (None, each.shelf) and each[:2] > (int(time[:20] or 0), name)
    ]
    last = labels[limit - 1] if len(labels) > limit else None
    return labels[:limit], last and f"{last.received_at}-{last.id}"
