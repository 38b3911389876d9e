"""Routes for operators. None holds patient data."""

from typing import Annotated

from fastapi import APIRouter, Query
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse, Response

from bsiwatch.evaluation.drift.report import BaselineSummary, DriftReport
from bsiwatch.evaluation.shadow.schemas import PerformanceReport
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.monitoring.service_gauges import ServiceGauges

router = APIRouter(route_class=GuardedRoute, tags=["Operations"])


@router.get("/v1/monitoring/drift", response_model=DriftReport, **route_options("monitor"))
async def get_drift(reports: Injected[MonitoringReports]) -> Response:
    """Each unit against the site's baseline and the bundle's training data, as of the last hour."""
    return JsonResponse(await reports.latest("drift"))


@router.get(
    "/v1/monitoring/performance", response_model=PerformanceReport, **route_options("monitor")
)
async def get_performance(reports: Injected[MonitoringReports]) -> Response:
    """Logged scores judged against cultures, and each challenger against the bundle in service."""
    return JsonResponse(await reports.latest("performance"))


@router.post(
    "/v1/monitoring/baseline", response_model=BaselineSummary, **route_options("admin", 409, 422)
)
async def post_baseline(
    caller: Caller,
    archiver: Injected[ArchiverClient],
    days: Annotated[int, Query(ge=7, le=90)] = 30,
) -> Response:
    """Freeze the last days as the site's baseline, which drift alarms are then raised against."""
    return JsonResponse(await archiver.ask("freeze", by=caller.name, days=days))


@router.get("/metrics", response_class=PlainTextResponse, **route_options("monitor"))
async def get_metrics(metrics: Injected[Metrics], gauges: Injected[ServiceGauges]) -> Response:
    """Counters are of this machine's workers, and gauges of the whole service."""
    shared = await gauges.render()
    return Response(metrics.render() + shared, media_type=CONTENT_TYPE_PLAIN_0_0_4)
