"""CDS Hooks 2.0. Nothing here opens a URL: a request is read for its patient's id alone."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.stays import open_stay
from bsiwatch.errors import EventError
from bsiwatch.formats.messages.directory import Directory
from bsiwatch_service.alerts.cards import SERVICE, CardBuilder, action_request_of
from bsiwatch_service.alerts.routes import now_of
from bsiwatch_service.alerts.schemas import Feedback, HookCall, OverrideReason
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.errors import Conflict, Forbidden, NotFound, Unprocessable
from bsiwatch_service.http.bodies import read_model
from bsiwatch_service.http.dependencies import context_of
from bsiwatch_service.http.guard import (
    GuardedRoute,
    Handler,
    JsonResponse,
    guard,
    principal_of,
    route_options,
)
from bsiwatch_service.patients.lookup import find_patient

_DISCOVERY = "/cds-services"
_CALL = f"{_DISCOVERY}/{SERVICE}"
_FEEDBACK = f"{_DISCOVERY}/{SERVICE}/feedback"
_PREFLIGHT = {
    "access-control-allow-methods": "GET, POST, OPTIONS",
    "access-control-allow-headers": "Authorization, Content-Type, Accept",
    "access-control-max-age": "3600",
}


class EhrRoute(GuardedRoute):
    """Takes an EHR's JWT or a clinician's key, before the body is read.

    It takes no cookie, and so any origin may call it.
    """

    def get_route_handler(self) -> Handler:
        handler = super(GuardedRoute, self).get_route_handler()

        async def checked(request: Request) -> Response:
            authorization = request.headers.get("authorization", "")
            if request.method == "POST" or (request.method == "GET" and authorization):
                request.scope["caller"] = await _caller(request, authorization, self.path)
            return await handler(request)

        guarded = guard(self, checked)

        async def from_any_origin(request: Request) -> Response:
            response = await guarded(request)
            response.raw_headers.append((b"access-control-allow-origin", b"*"))
            return response

        return from_any_origin


async def _caller(request: Request, authorization: str, path: str) -> Principal:
    context = context_of(request)
    (scheme, _, token) = authorization.partition(" ")
    if scheme.lower() == "bearer" and token.startswith("eyJ") and token.count(".") == 2:
        name = await context.alerts.ehr_caller(token.strip(), path)
        return Principal(name, frozenset({"clinician"}))
    if not (principal := context.authenticator.bearer(authorization)).has_role("clinician"):
        raise Forbidden("this needs the clinician role")
    return principal


def _signed(body: str) -> dict[str, Any]:
    options = route_options("public", 401, 403, 413, 422, body=body)
    options["openapi_extra"]["security"] = [{"key": []}]
    return options


router = APIRouter(route_class=EhrRoute, tags=["CDS Hooks"])


@router.get(_DISCOVERY, **route_options("public", 401, 403))
async def discover_cds_services() -> Response:
    """The one service. A JWT or key is not needed, but is checked if it is sent."""
    service = {
        "id": SERVICE,
        "hook": "patient-view",
        "title": "Bloodstream infection early warning",
        "description": "Shows an ICU patient's bloodstream infection alert, and what drove it.",
        "usageRequirements": "The patient's data must already reach bsiwatch by its own feeds.",
    }
    return JsonResponse({"services": [service]})


@router.post(_CALL, **_signed("HookCall"))
async def call_patient_view(request: Request) -> Response:
    """At most one card, and none in shadow mode. Send the EHR's JWT, or a clinician's key."""
    context = context_of(request)
    call = await read_model(request, HookCall)
    cards = []
    scorer = context.models.champion()  # 503 until the mode is known
    try:
        patient = Directory(context.site).fhir_patient(call.context.patientId, "", None)
    except EventError as error:
        raise Unprocessable(f"context.patientId: {error}") from None
    if context.models.registry.mode == "live":
        with suppress(NotFound):
            found = await find_patient(request, "read_card", *patient)
            if open_stay(found.stays, found.at):
                (state,) = await context.alerts.states([found.place], found.at)
                score = context.scorer.json(found.place.patient, context.scorer.score([found])[0])
                maker = CardBuilder(scorer, context.site.timezone, context.settings.public_url)
                cards = maker.of(found.place.patient, state, score)
    return JsonResponse({"cards": cards})


@router.post(_FEEDBACK, **_signed("Feedback"))
async def take_card_feedback(request: Request) -> Response:
    """Accepting a card acknowledges its alert, and overriding it dismisses the alert or mutes."""
    body = await read_model(request, Feedback)
    alerts = context_of(request).alerts
    now = await now_of(request)
    places = await alerts.locate([each.card for each in body.feedback])
    for each in body.feedback:
        if place := places.get(each.card):
            why = each.overrideReason or OverrideReason()
            code = why.reason.code if why.reason else None
            comment = why.userComment
            action_request = action_request_of(
                principal_of(request).name, each.outcome == "accepted", code, comment
            )
            with suppress(Conflict, NotFound):  # an EHR may report on one card many times
                await alerts.act(each.card, action_request, now, place)
    return JsonResponse({})


async def _preflight() -> Response:
    return Response(status_code=204, headers=_PREFLIGHT)


for _path in (_DISCOVERY, _CALL, _FEEDBACK):
    router.options(_path, include_in_schema=False, **route_options("public"))(_preflight)
