"""Routes that show each sender's state."""

from typing import Literal

from fastapi import APIRouter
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
from bsiwatch_service.monitoring.feed_monitor import FeedMonitor, SenderState
from bsiwatch_service.monitoring.reports import MonitoringReports

router = APIRouter(route_class=GuardedRoute, tags=["Feeds"])


class FeedAlarm(BaseModel):
    """An alarm about a feed.

    `silent` and `rejects` name a sender. The others name a unit, and perhaps a variable.
    """

    kind: Literal["silent", "rejects", "vanished", "insufficient_data"]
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
