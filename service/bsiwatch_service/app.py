"""One worker's HTTP application."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.requests import Request
from starlette.types import ASGIApp, Lifespan, Receive, Scope, Send

from bsiwatch_service.alerts import cds_hooks
from bsiwatch_service.alerts import routes as alert_routes
from bsiwatch_service.archive import routes as archive_routes
from bsiwatch_service.http import health
from bsiwatch_service.http.guard import GuardedRoute, guard
from bsiwatch_service.http.openapi import DESCRIPTION, complete_openapi
from bsiwatch_service.ingest import dead_letter_routes, fhir_routes, hl7v2_routes, json_routes
from bsiwatch_service.ingest.json_schemas import BODIES
from bsiwatch_service.models import routes as model_routes
from bsiwatch_service.monitoring import feed_routes
from bsiwatch_service.monitoring import routes as monitoring_routes
from bsiwatch_service.patients import routes as patient_routes
from bsiwatch_service.site_map import routes as site_map_routes
from bsiwatch_service.web import routes as page_routes
from bsiwatch_service.worker import WorkerConfig, run_worker

_FEED_ROUTERS = [json_routes.router, fhir_routes.router, hl7v2_routes.router]
# An identifier may hold a slash, so a route that ends with one comes after the longer ones.
ROUTERS = [
    *_FEED_ROUTERS,
    alert_routes.router,
    patient_routes.router,
    cds_hooks.router,
    dead_letter_routes.router,
    feed_routes.router,
    health.router,
    monitoring_routes.router,
    model_routes.router,
    site_map_routes.router,
    archive_routes.router,
    page_routes.router,
]


def create_app(config: WorkerConfig) -> ASGIApp:
    """Return a worker's ASGI app. The busiest routes skip FastAPI's layers, but not the guard."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with run_worker(config) as services:
            yield {"services": services}

    api = create_api(lifespan)
    for_ehr_pages = cds_hooks.from_any_origin(api)
    direct = {
        (method, route.path): guard(route, route.endpoint) for method, route in _direct_routes()
    }

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await api(scope, receive, send)
        elif handler := direct.get((scope["method"], scope["path"])):
            response = await handler(Request(scope, receive))
            await response(scope, receive, send)
        elif scope["path"].startswith(cds_hooks.ROOT):
            await for_ehr_pages(scope, receive, send)
        else:
            await api(scope, receive, send)

    return dispatch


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
    complete_openapi(app, BODIES)
    return app


def _direct_routes() -> Iterator[tuple[str, GuardedRoute]]:
    """Yield the feeds' POSTs and the board's poll. Their endpoints take only the request."""
    for router in ROUTERS:
        for route in router.routes:
            assert isinstance(route, GuardedRoute)
            if route.path == "/board":
                yield "GET", route
            elif router in _FEED_ROUTERS and route.methods == {"POST"} and "{" not in route.path:
                yield "POST", route
