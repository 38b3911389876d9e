"""Routes that show each sender's state, and the culture texts that await review."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path
from pydantic import BaseModel, Field
from starlette.responses import Response

from bsiwatch.clinical.times import format_time
from bsiwatch.evaluation.drift.report import FEED_KINDS
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.ingest.dead_letter_store import Queue
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.unclear_cultures import UnclearCultures
from bsiwatch_service.ingest.unclear_store import MAX_SPECIMENS
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor, SenderState
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])


class FeedAlarm(BaseModel):
    """An alarm about a feed.

    The first three kinds name a sender. The others name a unit, and perhaps a variable.
    """

    kind: Literal["silent", "rejects", "unclear_cultures", "vanished", "insufficient_data"]
    message: str
    sender: str | None = None
    unit: str | None = None
    variable: str | None = None


class FeedsReport(BaseModel):
    """Each sender's state, the feeds' alarms, and how many messages are kept for replay."""

    since: str = Field(description="When the counts start: yesterday's first instant, in UTC")
    senders: list[SenderState]
    alarms: list[FeedAlarm]
    kept: dict[Queue, int]


class UnclearSpecimen(BaseModel):
    """A blood culture that had an unclear text."""

    authority: str
    patient: str
    specimen: str
    drawn_at: str


class UnclearCultureText(BaseModel):
    """One sender's culture text that names neither a known organism nor no growth."""

    id: str
    sender: str
    text: str
    specimen_count: int = Field(description="How many specimens have had it")
    specimens: list[UnclearSpecimen] = Field(description=f"The last {MAX_SPECIMENS} of them")


class UnclearCultureTexts(BaseModel):
    """The culture texts that await review, the commonest first."""

    texts: list[UnclearCultureText]


class Cleared(BaseModel):
    """The id of a text that was taken off the list."""

    cleared: str


@router.get("/v1/monitoring/feeds", response_model=FeedsReport, **route_options("monitor"))
async def get_feeds(
    messages: Injected[MessageService],
    monitor: Injected[FeedMonitor],
    reports: Injected[MonitoringReports],
) -> Response:
    """Each sender's last message, lag, rejects and unmapped codes, and the feeds' alarms."""
    await messages.flush()
    since, senders, alarms = await monitor.report()
    drift = await reports.stored("drift") or {}
    raised = [alarm._asdict() for alarm in alarms]
    raised += [alarm for alarm in drift.get("alarms", ()) if alarm["kind"] in FEED_KINDS]
    report = FeedsReport(
        since=format_time(since),
        senders=senders,
        alarms=[FeedAlarm(**alarm) for alarm in raised],
        kept=await messages.dead_letters.store.sizes(),
    )
    return JsonResponse(report)


@router.delete("/v1/monitoring/feeds/{sender:path}", status_code=204, **route_options("admin", 404))
async def forget_sender(
    caller: Caller, monitor: Injected[FeedMonitor], audit: Injected[AuditLog], sender: str
) -> Response:
    """Forget a sender that has been retired, which ends its alarms."""
    if not await monitor.forget(sender):
        raise NotFound("no such sender")
    await audit.change(caller.name, "forget_sender", {"sender": sender})
    return Response(status_code=204)


@router.get(
    "/v1/monitoring/unclear-cultures", response_model=UnclearCultureTexts, **route_options("admin")
)
async def list_unclear_cultures(
    caller: Caller, unclear: Injected[UnclearCultures], audit: Injected[AuditLog]
) -> Response:
    """The culture texts that the site map does not classify. This is patient data."""
    texts = await unclear.awaiting_review()
    sightings = await unclear.store.sightings([text.id for text in texts])
    patients = {sighting.patient for of_text in sightings for sighting in of_text}
    await audit.read(caller.name, "read_unclear_cultures", map(PatientKeys, patients))
    listed = []
    for text, of_text in zip(texts, sightings, strict=True):
        specimens = [
            UnclearSpecimen(
                authority=patient.authority,
                patient=patient.identifier,
                specimen=specimen,
                drawn_at=format_time(drawn),
            )
            for patient, specimen, drawn in of_text
        ]
        if specimens:  # Otherwise it has just been cleared or erased.
            listed.append(UnclearCultureText(**text._asdict(), specimens=specimens))
    return JsonResponse(UnclearCultureTexts(texts=listed))


@router.delete(
    "/v1/monitoring/unclear-cultures/{id}",
    response_model=Cleared,
    **route_options("admin", 404, 422),
)
async def clear_unclear_culture(
    caller: Caller,
    unclear: Injected[UnclearCultures],
    audit: Injected[AuditLog],
    text_id: Annotated[str, Path(alias="id")],
) -> Response:
    """Take a text off the list until it is sent again. Its cultures keep their labels."""
    if not await unclear.store.remove(text_id):
        raise NotFound("no such text is listed")
    await audit.change(caller.name, "clear_unclear_culture", {"id": text_id})
    return JsonResponse(Cleared(cleared=text_id))
