"""What wraps every route: the check of its role, one shape for errors, and its timing."""

import time
from collections.abc import Callable, Coroutine
from typing import Any

import orjson
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from bsiwatch_service.access.keys import Role
from bsiwatch_service.api.context import context_of
from bsiwatch_service.errors import RequestError, log_failure

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_MEANINGS = {
    400: "The body is not JSON",
    401: "No key, or a wrong one",
    404: "No such patient",
    413: "Over a size limit",
    422: "The request cannot be used",
    501: "The service was installed without the `explain` extra",
    503: "Redis is unavailable or the service is overloaded. Send it again after `Retry-After`",
}


class Problem(BaseModel):
    detail: str


class JsonResponse(Response):
    """Never cached, since it may hold patient data. It skips Starlette's work on the headers."""

    def __init__(self, content: object, status: int = 200) -> None:
        self.status_code, self.background, self.body = status, None, orjson.dumps(content)
        self.raw_headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(self.body)),
            (b"cache-control", b"no-store"),
        ]


def rules(role: Role, *errors: int, body: str | None = None) -> dict[str, Any]:
    """A route's options: who may call it, how it can fail, and the schema of a body it reads."""
    extra: dict[str, Any] = {"x-role": role}
    if role != "public":
        extra["security"], errors = [{"key": []}], (401, *errors)
    if body is not None:
        schema = {"$ref": f"#/components/schemas/{body}"}
        extra["requestBody"] = {
            "required": True,
            "content": {"application/json": {"schema": schema}},
        }
    responses = {status: {"model": Problem, "description": _MEANINGS[status]} for status in errors}
    return {"openapi_extra": extra, "responses": responses}


class GuardedRoute(APIRoute):
    """A route that does not take its options from `rules` cannot be made."""

    def get_route_handler(self) -> Handler:
        return guard(self, super().get_route_handler())


def guard(route: APIRoute, handler: Handler) -> Handler:
    role: Role = (route.openapi_extra or {})["x-role"]
    template = route.path_format

    async def guarded(request: Request) -> Response:
        context, started = context_of(request), time.perf_counter()
        try:
            context.access.check(role, request.headers.get("authorization"))
            response = await handler(request)
        except Exception as error:
            response = _failure(template, error)
        context.metrics.observe_request(
            template, response.status_code, time.perf_counter() - started
        )
        return response

    return guarded


def _failure(template: str, error: Exception) -> Response:
    if isinstance(error, RequestError):
        response = JsonResponse({"detail": str(error)}, error.status)
        response.headers.update(error.headers)
        return response
    if isinstance(error, RequestValidationError):
        faults = (f"{each['loc'][-1]}: {each['msg']}" for each in error.errors())
        return JsonResponse({"detail": "; ".join(faults).replace("Value error, ", "")}, 422)
    if isinstance(error, ClientDisconnect):
        return JsonResponse({"detail": "the connection closed before the body ended"}, 400)
    log_failure(template, error)
    return JsonResponse({"detail": "an internal error, which has been logged"}, 500)
