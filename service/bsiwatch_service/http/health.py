"""Liveness and readiness."""

from typing import Literal, Protocol

from fastapi import APIRouter
from starlette.responses import Response

from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse, Schema
from bsiwatch_service.settings import ClockKind, Mode, Settings
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient

router = APIRouter(route_class=GuardedRoute, tags=["Operations"])


class Health(Schema):
    """What a running worker serves."""

    status: Literal["ok"]
    model: str
    mode: Mode
    clock: ClockKind


class Serving(Protocol):
    """What a health check asks of the worker's models."""

    def in_service(self) -> tuple[str, Mode]:
        """Return the champion's name and the mode."""

    def champion(self) -> object:
        """Return the champion, or raise `Unavailable` until it is loaded."""


@router.get("/healthz", response_model=Health, **route_options("public"))
async def get_liveness(serving: Injected[Serving], settings: Injected[Settings]) -> Response:
    """The worker is running, whether or not Redis is."""
    model, mode = serving.in_service()
    return JsonResponse(Health(status="ok", model=model, mode=mode, clock=settings.clock))


@router.get("/readyz", response_model=Health, **route_options("public"))
async def get_readiness(
    serving: Injected[Serving], settings: Injected[Settings], client: Injected[RedisClient]
) -> Response:
    """The model is loaded and Redis answers."""
    await client.one(b"GET", keys.FORMAT)  # PING would answer before the data is loaded.
    serving.champion()
    return await get_liveness(serving, settings)
