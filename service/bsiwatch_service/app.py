"""One worker's application."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from bsiwatch.scoring.scorer import Scorer
from bsiwatch_service.access.keys import Access
from bsiwatch_service.api import events, operations, patients
from bsiwatch_service.api.context import Context
from bsiwatch_service.api.guard import guard
from bsiwatch_service.api.openapi import DESCRIPTION, complete_openapi
from bsiwatch_service.ingest.intake import Intake
from bsiwatch_service.ingest.scoring import StateScorer
from bsiwatch_service.jobs.hourly import HourlyScoring
from bsiwatch_service.jobs.runner import run_jobs
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.settings import Settings
from bsiwatch_service.store.link import Link
from bsiwatch_service.store.store import Store


def create_app(settings: Settings, scorer: Scorer, redis_url: str, admin_key: str) -> ASGIApp:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Context]]:
        link, metrics = Link(redis_url), Metrics()
        store = Store(link, settings, scorer)
        state_scorer = StateScorer(scorer, store, metrics, settings.mode)
        hourly = HourlyScoring(store, state_scorer)
        intake = Intake(store, state_scorer, metrics, hourly.close_hours)
        context = Context(settings, Access(admin_key), metrics, store, state_scorer, intake)
        jobs = asyncio.create_task(run_jobs(store, state_scorer, hourly, metrics))
        # Or each full collection walks every imported module, and each batch sets off a small one.
        gc.freeze()
        gc.set_threshold(20_000)
        # Freeing one large block raises glibc's threshold for giving memory back to the kernel.
        # Otherwise each batch's arrays are mapped, faulted in and unmapped again.
        bytearray(8 * 2**20)
        try:
            yield {"context": context}
        finally:
            jobs.cancel()
            with suppress(asyncio.CancelledError):
                await jobs
            await intake.coalescer.finish()
            await link.close()
            context.estimator.close()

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
    for module in (events, patients, operations):
        app.include_router(module.router)
    complete_openapi(app)
    return _with_direct_posts(app, [r for r in events.router.routes if isinstance(r, APIRoute)])


def _with_direct_posts(app: FastAPI, routes: list[APIRoute]) -> ASGIApp:
    """Take POSTs to these routes past FastAPI's layers, but through the same guard."""
    handlers = {route.path: guard(route, route.endpoint) for route in routes}

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (handler := handlers.get(scope["path"])):
            response = await handler(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch
