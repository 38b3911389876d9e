"""Routes for operators. None holds patient data."""

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.core import GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from bsiwatch.clinical.times import HOUR
from bsiwatch_service.api.context import context_of
from bsiwatch_service.api.guard import GuardedRoute, JsonResponse, rules
from bsiwatch_service.api.shapes import Health
from bsiwatch_service.errors import Unavailable

router = APIRouter(route_class=GuardedRoute, tags=["Operations"])


@router.get("/", include_in_schema=False, **rules("public"))
async def get_root() -> Response:
    return RedirectResponse("docs")


@router.get("/healthz", response_model=Health, **rules("public"))
async def get_liveness(request: Request) -> Response:
    """The worker is running, whether or not Redis is."""
    context = context_of(request)
    model, settings = context.scorer.scorer.legend.model, context.settings
    return JsonResponse(
        Health(status="ok", model=model, mode=settings.mode, clock=settings.clock).model_dump()
    )


@router.get("/readyz", response_model=Health, **rules("public", 503))
async def get_readiness(request: Request) -> Response:
    """The model is loaded and Redis answers."""
    await context_of(request).store.ping()
    return await get_liveness(request)


@router.get("/metrics", response_class=PlainTextResponse, **rules("monitor"))
async def get_metrics(request: Request) -> Response:
    """Prometheus metrics for all of this service's workers."""
    context = context_of(request)
    legend = context.scorer.scorer.legend
    model = GaugeMetricFamily(
        "bsiwatch_model_info", "The bundle in service", labels=["model", "stand_in", "mode"]
    )
    model.add_metric([legend.model, str(legend.stand_in).lower(), context.settings.mode], 1)
    gauges, up = [model], 1
    try:
        now = await context.store.clock.now() or 0
        overdue = await context.store.hours.count_due(now // HOUR - 1)
        about = "Patients with an ended hour that is not yet closed"
        gauges.append(GaugeMetricFamily("bsiwatch_hourly_backlog", about, overdue))
    except Unavailable:
        up = 0
    gauges.append(GaugeMetricFamily("bsiwatch_redis_up", "Whether Redis answers", up))
    return Response(context.metrics.render(gauges), media_type=CONTENT_TYPE_PLAIN_0_0_4)
