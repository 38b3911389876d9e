"""Routes that list alerts and act on them."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.schema import Instant
from bsiwatch_service.alerts import schemas as shapes
from bsiwatch_service.alerts.records import ActionKind, ActionRequest
from bsiwatch_service.alerts.storage import BURDEN_DAYS
from bsiwatch_service.alerts.wording import as_json, patient_json
from bsiwatch_service.http.bodies import read_model
from bsiwatch_service.http.dependencies import context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, principal_of, route_options
from bsiwatch_service.patients.lookup import Authority, Identifier, find_patient
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute, tags=["Alerts"])
AlertId = Annotated[str, Path(alias="alert", description="The alert's `id`")]
_BODIES: dict[ActionKind, type[shapes.Noted]] = {
    "snooze": shapes.Snoozing,
    "dismiss": shapes.Dismissing,
    "mute": shapes.Muting,
}


def _acting(kind: ActionKind, answer: type = shapes.ServedAlert) -> dict[str, Any]:
    options = route_options("clinician", 404, 409, 413, 422, body=_BODIES.get(kind, shapes.Noted))
    options["openapi_extra"]["requestBody"]["required"] = kind in _BODIES
    return {"response_model": answer, **options}


@router.get("/v1/alerts", response_model=shapes.WardAlerts, **route_options("clinician", 422))
async def get_alerts(
    request: Request,
    active: Annotated[bool, Query(description="Leave out the ended and the dismissed")] = False,
    location: str | None = None,
    since: Annotated[Instant | None, Query(description="Inclusive, with a UTC offset")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """Alerts, with those that shadow mode would have sent, and the ones being held now."""
    context = context_of(request)
    now = await now_of(request)
    alerts = await context.alerts.recent(now, since, location, active, limit + 1)
    held = [
        (stay.admission, hold)
        for stay, hold in await context.alerts.held(now)
        if location in (None, stay.admission.location)
    ]
    shown = {each.patient for each in alerts[:limit]} | {each.patient for each, _ in held}
    await context.audit.read(principal_of(request).name, "read_alerts", map(PatientKeys, shown))
    rule = await context.alerts.rule()
    return JsonResponse(
        {
            "mode": context.models.registry.mode,
            "threshold": rule.threshold if rule else None,
            "alerts": list(map(as_json, alerts[:limit])),
            "truncated": len(alerts) > limit,
            "held": [
                patient_json(at.patient) | {"location": at.location, "bed": at.bed} | as_json(hold)
                for at, hold in held
            ],
        }
    )


@router.get(
    "/v1/patients/{id:path}/alerts",
    response_model=shapes.PatientAlerts,
    **route_options("clinician", 404, 422),
)
async def get_patient_alerts(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """Whether an alert stands, is held or is muted, and the patient's earlier alerts."""
    alerts = context_of(request).alerts
    now = await now_of(request)
    place = (await find_patient(request, "read_alerts", authority, identifier)).place
    (state,) = await alerts.states([place], now)
    earlier = await alerts.of_patient(place, now)
    return JsonResponse(as_json(state) | {"alerts": list(map(as_json, earlier))})


@router.post("/v1/alerts/{alert}/acknowledge", **_acting("acknowledge"))
async def acknowledge_alert(request: Request, alert_id: AlertId) -> Response:
    """Say that someone has seen it, so that it does not escalate."""
    return await _act(request, alert_id, "acknowledge")


@router.post("/v1/alerts/{alert}/snooze", **_acting("snooze"))
async def snooze_alert(request: Request, alert_id: AlertId) -> Response:
    """It opens again after these hours."""
    return await _act(request, alert_id, "snooze")


@router.post("/v1/alerts/{alert}/dismiss", **_acting("dismiss"))
async def dismiss_alert(request: Request, alert_id: AlertId) -> Response:
    """If the risk stays high, the next alert still comes a day after this one."""
    return await _act(request, alert_id, "dismiss")


@router.post("/v1/patients/{id:path}/mute", **_acting("mute", shapes.ServedAlertState))
async def mute_stay(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """End the alert, and raise no more until the patient leaves ICU care. Scoring goes on."""
    return await _mute(request, authority, identifier, "mute")


@router.post("/v1/patients/{id:path}/unmute", **_acting("unmute", shapes.ServedAlertState))
async def unmute_stay(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """The next completed hour can raise an alert again."""
    return await _mute(request, authority, identifier, "unmute")


@router.get("/v1/monitoring/alerts", response_model=shapes.Burden, **route_options("monitor", 422))
async def get_alert_burden(
    request: Request, days: Annotated[int, Query(ge=1, le=BURDEN_DAYS)] = 7
) -> Response:
    """Alerts per 100 patient-days, and what was done about them, by unit and UTC day."""
    return JsonResponse(await context_of(request).alerts.burden(await now_of(request), days))


async def now_of(request: Request) -> int:
    """Before a replay's first event there is no clock, and no patient either."""
    return await context_of(request).store.clock.now() or 0


async def _wish(request: Request, kind: ActionKind) -> ActionRequest:
    shape = _BODIES.get(kind, shapes.Noted)
    headers = request.headers
    sent = headers.get("content-length", "0") != "0" or "transfer-encoding" in headers
    body = await read_model(request, shape) if sent else shapes.Noted()
    return ActionRequest(kind, principal_of(request).name, **body.model_dump())


async def _act(request: Request, alert_id: str, kind: ActionKind) -> Response:
    action_request = await _wish(request, kind)
    alerts = context_of(request).alerts
    return JsonResponse(as_json(await alerts.act(alert_id, action_request, await now_of(request))))


async def _mute(request: Request, authority: str, identifier: str, kind: ActionKind) -> Response:
    action_request = await _wish(request, kind)
    alerts = context_of(request).alerts
    place = (await find_patient(request, "read_alerts", authority, identifier)).place
    return JsonResponse(as_json(await alerts.mute(place, action_request, await now_of(request))))
