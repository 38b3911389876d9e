"""Routes that show and replay the messages that were kept."""

from typing import Annotated

import orjson
from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field
from starlette.responses import Response

from bsiwatch.clinical.times import format_time
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.ingest.dead_letter_store import DeadLetterKey, Queue
from bsiwatch_service.ingest.messages import MessageService

router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])

MessageId = Annotated[str, Path(alias="id")]
After = Annotated[str, Query(description="The `next` of the page before", pattern=r"^(\d+-\w+)?$")]
Limit = Annotated[int, Query(ge=1, le=1000)]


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


@router.get("/v1/rejects", response_model=KeptMessages, **route_options("admin", 422))
async def list_rejects(
    caller: Caller,
    feeds: Injected[MessageService],
    audit: Injected[AuditLog],
    shelf: Queue | None = None,
    after: After = "",
    limit: Limit = 100,
) -> Response:
    """The messages kept for a reject or an unmapped code, oldest first. This is patient data."""
    labels, following = await _page(feeds, shelf, after, limit)
    await audit.change(caller.name, "list_rejects", {"count": len(labels)})
    messages = []
    for label, packed in zip(labels, await feeds.dead_letters.store.notes(labels), strict=True):
        if packed is not None:
            own = {"id": label.id, "received_at": format_time(label.received_at)}
            messages.append(KeptMessage(**own, shelf=label.shelf, **orjson.loads(packed)))
    return JsonResponse(KeptMessages(messages=messages, next=following))


@router.post("/v1/rejects/replay", response_model=Replayed, **route_options("admin", 422))
async def replay_rejects(
    caller: Caller,
    feeds: Injected[MessageService],
    audit: Injected[AuditLog],
    shelf: Queue | None = None,
    after: After = "",
    limit: Limit = 100,
) -> Response:
    """Take kept messages again, oldest first, under the site map that the service has now."""
    labels, following = await _page(feeds, shelf, after, limit)
    await audit.change(caller.name, "replay_rejects", {"count": len(labels)})
    counts = {"replayed": len(labels), "rejected": 0, "unmapped": 0}
    for label in labels:
        if kept := await feeds.replay(label):
            counts[kept.shelf] += 1
    return JsonResponse(counts | {"next": following})


@router.get("/v1/rejects/{id}", response_class=Response, **route_options("admin", 404, 422))
async def get_reject(
    caller: Caller, feeds: Injected[MessageService], audit: Injected[AuditLog], name: MessageId
) -> Response:
    """A kept message, byte for byte."""
    (body, *_) = await feeds.dead_letters.store.bodies(await _named(feeds, name))
    await audit.change(caller.name, "read_reject", {"id": name})
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(body, headers=headers, media_type="application/octet-stream")


@router.delete("/v1/rejects/{id}", status_code=204, **route_options("admin", 404, 422))
async def delete_reject(
    caller: Caller, feeds: Injected[MessageService], audit: Injected[AuditLog], name: MessageId
) -> Response:
    """Discard a kept message."""
    labels = await _named(feeds, name)
    await audit.change(caller.name, "delete_reject", {"id": name})
    await feeds.dead_letters.store.remove(labels)
    return Response(status_code=204)


async def _named(feeds: MessageService, name: str) -> list[DeadLetterKey]:
    if labels := [each for each in await feeds.dead_letters.store.labels() if each.id == name]:
        return labels
    raise NotFound("no such message is kept")


async def _page(
    feeds: MessageService, shelf: Queue | None, after: str, limit: int
) -> tuple[list[DeadLetterKey], str | None]:
    await feeds.flush()
    time, _, name = after.partition("-")
    labels = [
        each
        for each in await feeds.dead_letters.store.labels()
        if shelf in (None, each.shelf) and each[:2] > (int(time[:20] or 0), name)
    ]
    last = labels[limit - 1] if len(labels) > limit else None
    return labels[:limit], last and f"{last.received_at}-{last.id}"
