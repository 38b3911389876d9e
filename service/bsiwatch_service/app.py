"""One worker's application."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.requests import Request
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from bsiwatch.clinical.site_map import SiteMap
from bsiwatch_service.alerts import cds_hooks
from bsiwatch_service.alerts import routes as alerts
from bsiwatch_service.alerts.engine import Alerts
from bsiwatch_service.archive import routes as records
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.auth.rate_limits import RateLimiter
from bsiwatch_service.background import ConfigPoller, shared_work
from bsiwatch_service.http.bodies import BodyReader
from bsiwatch_service.http.dependencies import Context
from bsiwatch_service.http.guard import GuardedRoute, guard
from bsiwatch_service.http.openapi import DESCRIPTION, complete_openapi
from bsiwatch_service.ingest import dead_letter_routes as feeds
from bsiwatch_service.ingest import fhir_routes as fhir
from bsiwatch_service.ingest import hl7v2_routes as hl7v2
from bsiwatch_service.ingest import json_routes as events
from bsiwatch_service.ingest.messages import MessageService
from bsiwatch_service.ingest.mllp import serve_mllp
from bsiwatch_service.ingest.service import IngestService
from bsiwatch_service.loops import attempt, repeat
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.models import routes as models
from bsiwatch_service.models.cache import Files
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.monitoring import routes as operations
from bsiwatch_service.monitoring.reports import MonitoringReports
from bsiwatch_service.patients import routes as patients
from bsiwatch_service.patients.hourly import HourlyScorer
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.hashes import POLL_SECONDS
from bsiwatch_service.store.store import Store
from bsiwatch_service.web import routes as pages
from bsiwatch_service.web.pages import Pages

_FEEDS = (events, fhir, hl7v2)
# The patient routes come after those of alerts, since an identifier may hold a slash.
ROUTERS = [
    each.router
    for each in (*_FEEDS, alerts, patients, cds_hooks, feeds, operations, models, records, pages)
]


class WorkerConfig(NamedTuple):
    """What the supervisor has checked, and hands to each worker."""

    settings: Settings
    site: SiteMap
    bundles: Sequence[Files]
    redis_url: str
    admin_key: str


def create_app(plan: WorkerConfig) -> ASGIApp:
    return _with_direct_routes(create_api(partial(_lifespan, plan)))


def create_api(lifespan: Lifespan[FastAPI] | None) -> FastAPI:
    app = FastAPIOffline(
        title="bsiwatch",
        version=version("bsiwatch"),
        description=DESCRIPTION,
        redoc_url=None,
        lifespan=lifespan,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        # Spans would carry paths, and paths carry patients' identifiers.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in ROUTERS:
        app.include_router(router)
    complete_openapi(app)
    return app


@asynccontextmanager
async def _lifespan(plan: WorkerConfig, _: FastAPI) -> AsyncIterator[dict[str, object]]:
    context, hourly = _assemble(plan)
    store = context.store
    ingest = context.ingest
    failed = context.metrics.job_failures.inc
    follower = ConfigPoller(store, context.authenticator, context.models, context.findings)
    await attempt("Reading the lineup", follower.follow, failed)
    shown = Pages(context)
    loops: list[tuple[str, Callable[[], Any], float]] = [
        ("Reading the lineup", follower.follow, POLL_SECONDS),
        ("Background scoring", partial(shared_work, store, context.scorer, hourly, ingest), 1),
        ("Delivering alerts", context.alerts.deliver, 1),
        ("Counting feeds", context.feeds.run, 1),
        ("Following admissions", shown.keep_ready, 2),
    ]
    tasks = [asyncio.create_task(repeat(*each, failed)) for each in loops]
    # Or each full collection walks every imported module, and each batch sets off a small one.
    gc.freeze()
    gc.set_threshold(20_000)
    # Freeing one large block raises glibc's threshold for giving memory back to the kernel.
    # Otherwise each batch's arrays are mapped, faulted in and unmapped again.
    bytearray(8 * 2**20)
    try:
        async with serve_mllp(plan.settings, context.feeds):
            yield {"context": context, "pages": shown}
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await ingest.coalescer.finish()
        await attempt("Counting feeds", context.feeds.flush)
        await store.client.close()
        context.estimator.close()


def _assemble(plan: WorkerConfig) -> tuple[Context, HourlyScorer]:
    settings = plan.settings
    catalogue = plan.site.catalogue()
    metrics = Metrics()
    store = Store(RedisClient(plan.redis_url, settings.trial), settings)
    registry = ModelService(store, settings, catalogue, plan.bundles)
    scorer = PatientScorer(registry, store, metrics)
    errands = ArchiverClient(store)
    audit = AuditLog(store.journal)
    findings = MonitoringReports(store, errands)
    alerting = Alerts(store, settings, registry, audit, lambda: findings.faulty_units)
    hourly = HourlyScorer(store, scorer, metrics, alerting.evaluate)
    ingest = IngestService(store, scorer, metrics, hourly.close_hours, alerting.merge)
    context = Context(
        settings=settings,
        site=plan.site,
        catalogue=catalogue,
        metrics=metrics,
        store=store,
        authenticator=Authenticator(store, plan.admin_key),
        limits=RateLimiter(settings.requests_per_second),
        audit=audit,
        models=registry,
        scorer=scorer,
        ingest=ingest,
        feeds=MessageService(plan.site, catalogue, store, ingest),
        alerts=alerting,
        errands=errands,
        findings=findings,
        bodies=BodyReader(ingest.coalescer.overloaded),
    )
    return context, hourly


def _direct_routes() -> Iterator[tuple[str, GuardedRoute]]:
    """The feeds' POSTs and the board's poll. Each endpoint takes only the request."""
    for route in (route for router in ROUTERS for route in router.routes):
        assert isinstance(route, GuardedRoute)
        if route.path == "/board":
            yield "GET", route
        elif any(route in each.router.routes for each in _FEEDS) and route.methods == {"POST"}:
            yield "POST", route


def _with_direct_routes(app: FastAPI) -> ASGIApp:
    """Take the busiest routes past FastAPI's layers, but through the same guard."""
    handlers = {
        (method, route.path): guard(route, route.endpoint)
        for method, route in _direct_routes()
        if "{" not in route.path
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (handler := handlers.get((scope["method"], scope["path"]))):
            response = await handler(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch
