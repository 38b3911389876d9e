"""What wraps every route: its role, its limits, one shape for errors, its timing and its log."""

import itertools
import secrets
import time
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, NamedTuple

from fastapi import Depends
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from bsiwatch.clinical.events import describe_faults
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.auth.principals import ANONYMOUS, Principal, Role
from bsiwatch_service.auth.rate_limits import Pool, RateLimiter
from bsiwatch_service.errors import (
    Forbidden,
    InternalError,
    RequestError,
    Unprocessable,
    log,
    log_failure,
)
from bsiwatch_service.http.bodies import BodyReader, JsonRequest
from bsiwatch_service.http.dependencies import get_service
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.logs import request_id
from bsiwatch_service.metrics import Metrics

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_MEANINGS = {
    400: "The body cannot be read",
    401: "No key, or a wrong one",
    403: "The key lacks this route's role",
    404: "There is no such thing",
    409: "It cannot be done as things stand",
    413: "Over a size limit",
    415: "The body's type is not one that this route takes",
    422: "The request cannot be used",
    429: "Over the key's rate. Send it again after `Retry-After`",
    501: "The service was installed without the `explain` extra",
    503: "Redis is unavailable or the service is overloaded. Send it again after `Retry-After`",
}
_WORKER = secrets.token_hex(6).encode()
_numbers = itertools.count(1)
_MAX_REFUSALS_LOGGED_A_SECOND = 10


def route_options(role: Role, *errors: int, body: str | None = None) -> dict[str, Any]:
    """Return a route's options: who may call it, and how it can fail.

    `body` names the schema of a body that the route reads by hand. See `complete_openapi`.
    """
    extra: dict[str, Any] = {"x-role": role}
    if role != "public":
        extra["security"] = [{"key": []}]
        errors = (401, 403, 429, *errors)
    if body is not None:
        schema = {"$ref": f"#/components/schemas/{body}"}
        extra["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": schema}},
        }
    # This is not given as a `model`, since FastAPI would use the media type of the route's own
    # answer.
    problem = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    responses = {
        status: {"content": problem, "description": _MEANINGS[status]} for status in (*errors, 503)
    }
    return {"openapi_extra": extra, "responses": responses}


def principal_of(request: Request) -> Principal:
    principal: Principal = request.scope.get("caller", ANONYMOUS)
    return principal


async def _caller(request: Request) -> Principal:
    return principal_of(request)


Caller = Annotated[Principal, Depends(_caller)]


class Gatekeepers(NamedTuple):
    """What the guard asks about every request."""

    authenticator: Authenticator
    limits: RateLimiter
    metrics: Metrics
    log_requests: bool


class GuardedRoute(APIRoute):
    """A route behind the guard. One that lacks its `route_options` cannot be made."""

    def get_route_handler(self) -> Handler:
        return guard(self, self.inner_handler())

    def inner_handler(self) -> Handler:
        """Return the handler that runs after the guard. It reads a declared body within limits."""
        handler = super().get_route_handler()

        async def with_body(request: Request) -> Response:
            bodies = get_service(request, BodyReader)
            return await bodies.handle(request, lambda body: handler(JsonRequest(request, body)))

        return with_body if self.body_field else handler

    @staticmethod
    def failure(request: Request, error: RequestError) -> Response:
        """Return the response to an error. A subclass can give its routes another shape."""
        return JsonResponse({"detail": str(error)}, error.status)


def guard(route: GuardedRoute, handler: Handler) -> Handler:
    role: Role = (route.openapi_extra or {})["x-role"]
    template = route.path_format
    throttle = _LogThrottle()
    # Anyone can fill the public pool with slow bodies, and that must not fail a health check.
    pool: Pool = "health" if template in ("/healthz", "/readyz") else role

    async def guarded(request: Request) -> Response:
        authenticator, limits, metrics, log_requests = get_service(request, Gatekeepers)
        started = time.perf_counter()
        principal = ANONYMOUS
        request_id.set(identifier := b"%b-%x" % (_WORKER, next(_numbers)))
        try:
            if role != "public":
                # This is several times quicker than `request.headers`.
                if authorization := dict(request.scope["headers"]).get(b"authorization"):
                    principal = authenticator.bearer(authorization.decode("latin-1"))
                else:
                    principal = await authenticator.signed_in(request)
                request.scope["caller"] = principal
                if not principal.has_role(role):
                    raise Forbidden(f"this needs the {role} role")
            limits.enter(pool, principal.name, started)
            try:
                response = await handler(request)
            finally:
                limits.leave(pool)
        except Exception as error:
            known = _known(template, error)
            response = route.failure(request, known)
            response.headers.update(known.headers)
        status = response.status_code
        seconds = time.perf_counter() - started
        response.raw_headers.append((b"x-request-id", identifier))
        metrics.observe_request(template, status, seconds)
        if log_requests or (status >= 400 and throttle.allows(started)):
            # The template is logged, never the path, which may hold a patient's identifier.
            details = {"method": request.method, "route": template, "status": status}
            details |= {"caller": principal.name, "milliseconds": round(seconds * 1000, 1)}
            log.info("Request", extra={"details": details})
        return response

    return guarded


class _LogThrottle:
    """Limits the refusals logged each second, so that shedding a flood does not flood the log."""

    second = count = 0

    def allows(self, seconds: float) -> bool:
        self.count = self.count + 1 if int(seconds) == self.second else 1
        self.second = int(seconds)
        return self.count <= _MAX_REFUSALS_LOGGED_A_SECOND


def _known(template: str, error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, RequestValidationError):
        return Unprocessable(describe_faults(error.errors(), skip=1))
    if isinstance(error, ClientDisconnect):
        return RequestError("the connection closed before the body ended")
    log_failure(template, error)
    return InternalError("an internal error, which has been logged")
