"""Routes for operators. None holds patient data."""

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from bsiwatch.clinical.times import HOUR, SECOND
from bsiwatch.evaluation.drift.report import DriftReport
from bsiwatch.evaluation.shadow.schemas import PerformanceReport
from bsiwatch_service.archive.client import LEASE
from bsiwatch_service.errors import Unavailable
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, route_options
from bsiwatch_service.metrics import exposition, gauge
from bsiwatch_service.patients.schemas import Health

router = APIRouter(route_class=GuardedRoute, tags=["Operations"])


@router.get("/healthz", response_model=Health, **route_options("public"))
async def get_liveness(request: Request) -> Response:
    """The worker is running, whether or not Redis is."""
    context = context_of(request)
    registry = context.models.registry
    clock = context.settings.clock
    return JsonResponse(
        Health(status="ok", model=registry.champion, mode=registry.mode, clock=clock).model_dump()
    )


@router.get("/readyz", response_model=Health, **route_options("public"))
async def get_readiness(request: Request) -> Response:
    """The model is loaded and Redis answers."""
    context = context_of(request)
    await context.store.ping()
    context.models.champion()
    return await get_liveness(request)


@router.get("/v1/monitoring/drift", response_model=DriftReport, **route_options("monitor"))
async def get_drift(request: Request) -> Response:
    """Each unit against the site's baseline and the bundle's training data, as of the last hour."""
    return JsonResponse(await context_of(request).findings.latest("drift"))


@router.get(
    "/v1/monitoring/performance", response_model=PerformanceReport, **route_options("monitor")
)
async def get_performance(request: Request) -> Response:
    """Logged scores judged against cultures, and each challenger against the bundle in service."""
    return JsonResponse(await context_of(request).findings.latest("performance"))


@router.get("/metrics", response_class=PlainTextResponse, **route_options("monitor"))
async def get_metrics(request: Request) -> Response:
    """Counters are of this machine's workers, and gauges of the whole service."""
    context = context_of(request)
    try:
        shared = await _shared_gauges(context)
        up = 1
    except Unavailable:
        shared = b""
        up = 0
    registry = context.models.registry
    exposed = context.store.client.topology.shards_without_replica()
    manifest = context.models.shelf[registry.champion].bundle.manifest
    model = {(registry.champion, str(manifest.stand_in).lower(), registry.mode): 1}
    gauges = [
        gauge("model_info", "The bundle in service", model, "model", "stand_in", "mode"),
        gauge("challenger_info", "A challenger", {(e,): 1 for e in registry.challengers}, "model"),
        gauge("redis_up", "Whether Redis answers", up),
        gauge("redis_shards_without_replica", "Shards that have only one copy", exposed),
    ]
    body = context.metrics.render() + exposition(gauges) + shared
    return Response(body, media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _shared_gauges(context: Context) -> bytes:
    store = context.store
    hour = (await store.clock.now() or 0) // HOUR
    overdue = await store.hours.count_due(hour - 1)
    waiting = sum(await store.journal.lengths())
    *written, archived, assessed, backed_up = await store.monitoring.get(
        "drift_gauges", "performance_gauges", "archived_until", "assessed_at", "backed_up_at"
    )
    used, most = await store.client.memory()
    outbox = await context.alerts.backlog()
    gauges = [
        gauge("hourly_backlog", "Patients with an ended hour that is not yet closed", overdue),
        gauge(
            "active_patients",
            "Patients in a stay, or heard of in this hour",
            await store.hours.count_due(hour + 1),
        ),
        gauge("journal_entries", "Entries that are not yet archived", waiting),
        gauge("archiver_up", "Whether an archiver holds the lease", await store.is_leased(LEASE)),
        gauge(
            "archived_until_timestamp_seconds",
            "All that was journalled before this is in the archive",
            int(archived or 0) / SECOND,
        ),
        gauge(
            "assessed_timestamp_seconds",
            "When drift was last worked out",
            int(assessed or 0) / SECOND,
        ),
        gauge(
            "backed_up_timestamp_seconds",
            "When the last backup was taken, or 0",
            int(backed_up or 0) / SECOND,
        ),
        gauge("redis_memory_bytes", "Memory in use on the fullest primary", used),
        gauge("redis_memory_limit_bytes", "Its limit, or 0 for none", most),
        gauge(
            "alerts_undelivered", "Webhook messages not yet accepted", outbox["undelivered"] or 0
        ),
        gauge(
            "alerts_oldest_undelivered_seconds",
            "How long the oldest has waited",
            outbox["oldest_undelivered_seconds"] or 0,
        ),
        *await context.feeds.gauges(),
    ]
    return exposition(gauges) + b"".join(filter(None, written))
