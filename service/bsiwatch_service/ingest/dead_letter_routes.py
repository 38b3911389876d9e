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
from bsiwatch_service.ingest.dead_letter_store import QUEUES, DeadLetterKey, Queue
from bsiwatch_service.ingest.messages import MessageService

router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])

MessageId = Annotated[str, Path(alias="id")]
After = Annotated[str, Query(description="The `next` of the page before", pattern=r"^(\d+-\w+)?$")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class KeptMessage(BaseModel):
    """A message that was kept for a reject, an unmapped code or an ignored part, and why."""

    id: str
    received_at: str
    shelf: Queue
    format: str
    sender: str
    reasons: list[str] = Field(description="Each starts with its segment's or entry's number")


class KeptMessages(BaseModel):
    """A page of kept messages, oldest first. `next` is null on the last page."""

    messages: list[KeptMessage]
    next: str | None


class Replayed(BaseModel):
    """How many messages were replayed, and how many of those are still on each shelf."""

    replayed: int
    rejected: int
    unmapped: int
    ignored: int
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
    """The messages that were kept for replay, oldest first. This is patient data."""
    letter_keys, following = await _page(feeds, shelf, after, limit)
    await audit.change(caller.name, "list_rejects", {"count": len(letter_keys)})
    messages = []
    for letter_key, packed in zip(
        letter_keys, await feeds.dead_letters.store.notes(letter_keys), strict=True
    ):
        if packed is not None:
            identity = {"id": letter_key.id, "received_at": format_time(letter_key.received_at)}
            messages.append(KeptMessage(**identity, shelf=letter_key.queue, **orjson.loads(packed)))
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
    letter_keys, following = await _page(feeds, shelf, after, limit)
    await audit.change(caller.name, "replay_rejects", {"count": len(letter_keys)})
    counts = {"replayed": len(letter_keys)} | dict.fromkeys(QUEUES, 0)
    for letter_key in letter_keys:
        if still_kept := await feeds.replay(letter_key):
            counts[still_kept.queue] += 1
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
    letter_keys = await _named(feeds, name)
    await audit.change(caller.name, "delete_reject", {"id": name})
    await feeds.dead_letters.store.remove(letter_keys)
    return Response(status_code=204)


async def _named(feeds: MessageService, name: str) -> list[DeadLetterKey]:
    if letter_keys := [
        letter_key
        for letter_key in await feeds.dead_letters.store.all_keys()
        if letter_key.id == name
    ]:
        return letter_keys
    raise NotFound("no such message is kept")


async def _page(
    feeds: MessageService, queue: Queue | None, after: str, limit: int
) -> tuple[list[DeadLetterKey], str | None]:
    await feeds.flush()
    time, _, name = after.partition("-")
    letter_keys = [
        letter_key
        for letter_key in await feeds.dead_letters.store.all_keys()
        if queue in (None, letter_key.queue) and letter_key[:2] > (int(time[:20] or 0), name)
    ]
    last = letter_keys[limit - 1] if len(letter_keys) > limit else None
    return letter_keys[:limit], last and f"{last.received_at}-{last.id}"
