"""CDS Hooks 2.0. Nothing here opens a URL: a request is read for who its patient is."""

from contextlib import suppress
from typing import Any

from fastapi import APIRouter
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from bsiwatch.clinical.stays import open_stay
from bsiwatch.errors import EventError
from bsiwatch_service.alerts.actions import AlertActions
from bsiwatch_service.alerts.cards import SERVICE, CardBuilder, action_request_of
from bsiwatch_service.alerts.cds_patients import PREFETCH, ChartResolver
from bsiwatch_service.alerts.cds_schemas import Feedback, HookCall, OverrideReason
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.ehr_tokens import EhrAuthenticator
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.errors import Conflict, Forbidden, NotFound, Unprocessable
from bsiwatch_service.http.dependencies import Injected, get_service
from bsiwatch_service.http.guard import Caller, Gatekeepers, GuardedRoute, Handler, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.settings import Settings
from bsiwatch_service.site_map.current import CurrentSite

ROOT = "/cds-services"
_UNRESOLVED_CARD = {
    "summary": "Bloodstream infection risk is unknown: bsiwatch cannot identify this patient",
    "detail": (
        "bsiwatch could not match this chart to its records, so it cannot say whether there is an "
        "alert. If the patient is in an ICU, look at the bsiwatch board and tell its administrator."
    ),
    "indicator": "info",
    "source": {"label": "bsiwatch"},
}


def from_any_origin(app: ASGIApp) -> ASGIApp:
    """Allow any origin, so that an EHR's page may call. The paths under `ROOT` take no cookie."""
    return CORSMiddleware(
        app,
        allow_origins=["*"],
        allow_methods=["GET", "POST"],
        allow_headers=["Authorization"],
        max_age=3600,
    )


class EhrRoute(GuardedRoute):
    """A route that takes an EHR's JWT or a clinician's key, and checks it before the body."""

    def inner_handler(self) -> Handler:
        handler = super().inner_handler()

        async def checked(request: Request) -> Response:
            authorization = request.headers.get("authorization", "")
            if request.method == "POST" or authorization:
                request.scope["caller"] = await _caller(request, authorization, self.path)
            return await handler(request)

        return checked


async def _caller(request: Request, authorization: str, path: str) -> Principal:
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() == "bearer" and token.startswith("eyJ") and token.count(".") == 2:
        return await get_service(request, EhrAuthenticator).principal(token.strip(), path)
    principal = get_service(request, Gatekeepers).authenticator.bearer(authorization)
    if not principal.has_role("clinician"):
        raise Forbidden("this needs the clinician role")
    return principal


def _signed_options() -> dict[str, Any]:
    options = route_options("public", 401, 403, 413, 422)
    options["openapi_extra"]["security"] = [{"key": []}]
    return options


router = APIRouter(route_class=EhrRoute, tags=["CDS Hooks"])


@router.get(ROOT, **route_options("public", 401, 403))
async def discover_cds_services() -> Response:
    """The one service. A JWT or key is not needed, but is checked if it is sent."""
    service = {
        "id": SERVICE,
        "hook": "patient-view",
        "title": "Bloodstream infection early warning",
        "description": "Shows an ICU patient's bloodstream infection alert, and what drove it.",
        "prefetch": PREFETCH,
        "usageRequirements": "The patient's data must already reach bsiwatch by its own feeds.",
    }
    return JsonResponse({"services": [service]})


@router.post(f"{ROOT}/{SERVICE}", **_signed_options())
async def call_patient_view(
    caller: Caller,
    call: HookCall,
    site: Injected[CurrentSite],
    settings: Injected[Settings],
    resolver: Injected[ChartResolver],
    audit: Injected[AuditLog],
    scorer: Injected[PatientScorer],
    queries: Injected[AlertQueries],
) -> Response:
    """At most one card, and none in shadow mode. Send the EHR's JWT, or a clinician's key."""
    mode = queries.policy().mode  # This answers 503 until the mode is known.
    try:
        # Calls are counted in shadow mode too, so that a site can check them before it goes live.
        snapshot, resolved = await resolver.resolve(call, site.map)
    except EventError as error:
        raise Unprocessable(f"context.patientId: {error}") from None
    cards = []
    if mode == "live" and snapshot:
        await audit.read(caller.name, "read_card", [snapshot.patient_keys])
        if open_stay(snapshot.stays, snapshot.at):
            (state,) = await queries.states([snapshot.patient_keys], snapshot.at)
            builder = CardBuilder(snapshot, site.map.timezone, settings.public_url)
            cards = builder.of(snapshot.patient_keys.patient, state, scorer.score_now(snapshot))
    elif mode == "live" and not resolved:
        cards = [_UNRESOLVED_CARD]
    return JsonResponse({"cards": cards})


@router.post(f"{ROOT}/{SERVICE}/feedback", **_signed_options())
async def take_card_feedback(
    caller: Caller, body: Feedback, queries: Injected[AlertQueries], actions: Injected[AlertActions]
) -> Response:
    """Accepting a card acknowledges its alert, and overriding it dismisses the alert or mutes."""
    patients = await queries.locate([feedback.card for feedback in body.feedback])
    for feedback in body.feedback:
        if patient_keys := patients.get(feedback.card):
            override = feedback.overrideReason or OverrideReason()
            code = override.reason.code if override.reason else None
            accepted = feedback.outcome == "accepted"
            request = action_request_of(caller.name, accepted, code, override.userComment)
            with suppress(Conflict, NotFound):  # An EHR may report on one card many times.
                await actions.act(feedback.card, request, patient_keys)
    return JsonResponse({})
