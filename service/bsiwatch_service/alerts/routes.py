"""Routes that list alerts and act on them."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from starlette.responses import Response

from bsiwatch.clinical.schema import Instant
from bsiwatch_service.alerts import schemas
from bsiwatch_service.alerts.actions import AlertActions
from bsiwatch_service.alerts.queries import AlertQueries
from bsiwatch_service.alerts.records import ActionKind, ActionRequest
from bsiwatch_service.alerts.schemas import ActionBody, ServedAlert, ServedAlertState
from bsiwatch_service.alerts.storage import BURDEN_DAYS
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.patients.lookup import NamedPatient, PatientLookup
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute, tags=["Alerts"])
AlertId = Annotated[str, Path(alias="alert", description="The alert's `id`")]
Actions = Injected[AlertActions]
Queries = Injected[AlertQueries]
Lookup = Injected[PatientLookup]


def _action_options(answer: type = ServedAlert) -> dict[str, Any]:
    return {"response_model": answer, **route_options("clinician", 404, 409, 413, 422)}


@router.get("/v1/alerts", response_model=schemas.WardAlerts, **route_options("clinician", 422))
async def get_alerts(
    caller: Caller,
    queries: Queries,
    clock: Injected[Clock],
    audit: Injected[AuditLog],
    active: Annotated[bool, Query(description="Leave out the ended and the dismissed")] = False,
    location: str | None = None,
    since: Annotated[Instant | None, Query(description="Inclusive, with a UTC offset")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """Alerts, with those that shadow mode would have sent, and the ones being held now."""
    now = await clock.now() or 0
    alerts = await queries.recent(now, since, location, active, limit + 1)
    held = [
        (stay.admission, hold)
        for stay, hold in await queries.held(now)
        if location in (None, stay.admission.location)
    ]
    shown = {alert.patient for alert in alerts[:limit]} | {stay.patient for stay, _ in held}
    await audit.read(caller.name, "read_alerts", map(PatientKeys, shown))
    policy = queries.policy()
    answer = schemas.WardAlerts(
        mode=policy.mode,
        threshold=policy.rule.threshold if policy.rule else None,
        alerts=list(map(ServedAlert.model_validate, alerts[:limit])),
        truncated=len(alerts) > limit,
        held=[schemas.HeldAlert.of(admission, hold) for admission, hold in held],
    )
    return JsonResponse(answer)


@router.get(
    "/v1/patients/{id:path}/alerts",
    response_model=schemas.PatientAlerts,
    **route_options("clinician", 404, 422),
)
async def get_patient_alerts(
    caller: Caller, patient: NamedPatient, lookup: Lookup, queries: Queries, clock: Injected[Clock]
) -> Response:
    """Whether an alert stands, is held or is muted, and the patient's earlier alerts."""
    patient_keys = (await lookup.find(caller, "read_alerts", patient)).patient_keys
    state, alerts = await queries.of_patient(patient_keys, await clock.now() or 0)
    return JsonResponse(schemas.PatientAlerts.model_validate(state._asdict() | {"alerts": alerts}))


@router.post("/v1/alerts/{alert}/acknowledge", **_action_options())
async def acknowledge_alert(
    caller: Caller, actions: Actions, alert_id: AlertId, body: ActionBody | None = None
) -> Response:
    """Say that someone has seen it, so that it does not escalate."""
    alert = await actions.act(alert_id, _request("acknowledge", caller, body))
    return JsonResponse(ServedAlert.model_validate(alert))


@router.post("/v1/alerts/{alert}/snooze", **_action_options())
async def snooze_alert(
    caller: Caller, actions: Actions, alert_id: AlertId, body: schemas.SnoozeBody
) -> Response:
    """It opens again after these hours."""
    alert = await actions.act(alert_id, _request("snooze", caller, body))
    return JsonResponse(ServedAlert.model_validate(alert))


@router.post("/v1/alerts/{alert}/dismiss", **_action_options())
async def dismiss_alert(
    caller: Caller, actions: Actions, alert_id: AlertId, body: schemas.DismissBody | None = None
) -> Response:
    """If the risk stays high, the next alert still comes a day after this one."""
    alert = await actions.act(alert_id, _request("dismiss", caller, body))
    return JsonResponse(ServedAlert.model_validate(alert))


@router.post("/v1/patients/{id:path}/mute", **_action_options(ServedAlertState))
async def mute_stay(
    caller: Caller,
    patient: NamedPatient,
    lookup: Lookup,
    actions: Actions,
    body: schemas.MuteBody | None = None,
) -> Response:
    """End the alert, and raise no more until the patient leaves ICU care. Scoring goes on."""
    request = _request("mute", caller, body)
    patient_keys = (await lookup.find(caller, "read_alerts", patient)).patient_keys
    return JsonResponse(ServedAlertState.model_validate(await actions.mute(patient_keys, request)))


@router.post("/v1/patients/{id:path}/unmute", **_action_options(ServedAlertState))
async def unmute_stay(
    caller: Caller,
    patient: NamedPatient,
    lookup: Lookup,
    actions: Actions,
    body: ActionBody | None = None,
) -> Response:
    """The next completed hour can raise an alert again."""
    request = _request("unmute", caller, body)
    patient_keys = (await lookup.find(caller, "read_alerts", patient)).patient_keys
    return JsonResponse(ServedAlertState.model_validate(await actions.mute(patient_keys, request)))


@router.get("/v1/monitoring/alerts", response_model=schemas.Burden, **route_options("monitor", 422))
async def get_alert_burden(
    queries: Queries, clock: Injected[Clock], days: Annotated[int, Query(ge=1, le=BURDEN_DAYS)] = 7
) -> Response:
    """Alerts per 100 patient-days, and what was done about them, by unit and UTC day."""
    return JsonResponse(await queries.burden(await clock.now() or 0, days))


def _request(kind: ActionKind, caller: Principal, body: ActionBody | None) -> ActionRequest:
    return ActionRequest(kind, caller.name, **(body.model_dump() if body else {}))
