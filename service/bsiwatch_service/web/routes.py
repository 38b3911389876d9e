"""Every page's route."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.times import MINUTE
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.estimates import needs_estimate
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.authenticator import Authenticator
from bsiwatch_service.errors import NotFound, Unauthorized, Unavailable
from bsiwatch_service.http.dependencies import Injected, get_service
from bsiwatch_service.http.guard import Caller, principal_of, route_options
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.explanations import Explainer
from bsiwatch_service.patients.hour_store import HISTORY_DAYS
from bsiwatch_service.patients.lookup import NamedPatient, PatientLookup
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.roster import Roster
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.web import login, model_cards
from bsiwatch_service.web.board import Boards
from bsiwatch_service.web.failures import PageRoute
from bsiwatch_service.web.monitoring import MonitoringPage
from bsiwatch_service.web.page_context import PageContext, PageContextSource
from bsiwatch_service.web.patient import CHOICES, PatientPage
from bsiwatch_service.web.reasons import waterfall
from bsiwatch_service.web.rendering import (
    SHOWN,
    STATIC,
    Templates,
    View,
    board_path,
    patient_path,
    root_of,
    static_file,
    tag_of,
)

router = APIRouter(route_class=PageRoute, include_in_schema=False)
router.routes += login.router.routes


@router.get("/", **route_options("public"))
async def get_root(request: Request, authenticator: Injected[Authenticator]) -> Response:
    authorization = request.headers.get("authorization")
    try:
        principal = (
            authenticator.bearer(authorization)
            if authorization
            else await authenticator.signed_in(request)
        )
    except Unauthorized:
        return login.redirect(request, "sign-in")
    return login.redirect(request, login.home_of(principal))


@router.get("/static/{name}", **route_options("public"))
async def get_static(name: str) -> Response:
    if name not in STATIC:
        raise NotFound("there is no such file")
    headers = {"Cache-Control": "max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}
    return Response(static_file(name)[0], headers=headers, media_type=STATIC[name])


@router.get("/board", **route_options("clinician"))
async def get_board(request: Request) -> Response:
    """A unit's board. Every open one asks once a second, so this takes only the request."""
    unit = request.query_params.get("unit")
    if unit is None:
        return await _units(request)
    view, shown = await get_service(request, Boards).view(unit)
    await get_service(request, AuditLog).read(principal_of(request).name, "read_board", shown)
    return get_service(request, Templates).live(
        request, unit or "No unit given", view, section="board"
    )


async def _units(request: Request) -> Response:
    templates = get_service(request, Templates)
    now = await get_service(request, Clock).now() or 0
    listed = await get_service(request, Roster).units()
    units = sorted((unit, len(members)) for unit, members in listed.items())
    if len(units) == 1 and SHOWN not in request.headers:
        return login.redirect(request, board_path(units[0][0]))
    page_context = await get_service(request, PageContextSource).current()
    html = templates.part("units", units=units, page_context=page_context, root="./")
    view = View(html, tag_of(html), templates.as_of(now))
    return templates.live(request, "Units", view, section="board")


@router.get("/patients/{id:path}", **route_options("clinician"))
async def get_patient_page(
    request: Request,
    caller: Caller,
    patient: NamedPatient,
    lookup: Injected[PatientLookup],
    page: Injected[PatientPage],
    templates: Injected[Templates],
    days: Annotated[int, Query(ge=0, le=HISTORY_DAYS)] = 0,
    over: Literal["6", "12", "24"] = "12",
) -> Response:
    snapshot = await lookup.find(caller, "read_patient_page", patient)
    (version,) = await page.wards.versions([snapshot.patient_keys])
    page_context = await _context_for(request, snapshot)
    inputs = (snapshot.patient_keys.member, snapshot.revision, snapshot.at // MINUTE, days, over)
    tag = tag_of(inputs, version, page_context.version())
    html = Markup()
    if tag != request.headers.get(SHOWN):
        values = await page.values(snapshot, page_context, days, int(over))
        html = templates.part("patient", page_context=page_context, root=root_of(request), **values)
    view = View(html, tag, templates.as_of(snapshot.at))
    dialogs = "" if SHOWN in request.headers else templates.part("dialogs", **CHOICES)
    title = f"Patient {snapshot.patient_keys.patient.identifier}"
    return templates.live(request, title, view, after=dialogs)


@router.get("/estimates/{id:path}", **route_options("clinician"))
async def get_estimate_page(
    request: Request,
    caller: Caller,
    patient: NamedPatient,
    lookup: Injected[PatientLookup],
    page: Injected[PatientPage],
    explainer: Injected[Explainer],
    templates: Injected[Templates],
) -> Response:
    """Reasons for a model whose scores carry none. They take seconds, so it does not update."""
    snapshot = await lookup.find(caller, "read_explanation", patient)
    page_context = await _context_for(request, snapshot)
    values = page.summary(snapshot)
    if not needs_estimate(values["score"]):
        return login.redirect(request, patient_path(snapshot.patient_keys.patient))
    score = await explainer.explain(snapshot)
    values["waterfall"] = waterfall(
        score["base_logit"], score["attributions"], page_context.threshold
    )
    main = templates.part("estimate", page_context=page_context, root=root_of(request), **values)
    return templates.page(request, "Estimated reasons", main)


async def _context_for(request: Request, snapshot: PatientSnapshot) -> PageContext:
    page_context = await get_service(request, PageContextSource).current()
    if page_context.model != snapshot.scorer.metadata.model:
        raise Unavailable("the model was changed just now: load the page again")
    return page_context


@router.get("/model", **route_options("clinician"))
async def get_card_page(request: Request, models: Injected[ModelService]) -> Response:
    return await _card(request, models.champion().bundle, "model/report")


@router.get("/model/report", **route_options("clinician"))
async def get_report_page(models: Injected[ModelService]) -> Response:
    return model_cards.report_of(models.champion().bundle)


@router.get("/monitoring", **route_options("monitor"))
async def get_monitoring_page(request: Request, page: Injected[MonitoringPage]) -> Response:
    view = await page.view.get()
    return page.templates.live(request, "Monitoring", view, seconds=5, section="monitoring")


@router.get("/monitoring/models/{model}", **route_options("monitor"))
async def get_any_card_page(
    request: Request, models: Injected[ModelService], model: str
) -> Response:
    bundle = await _kept_bundle(models, model)
    return await _card(request, bundle, f"monitoring/models/{bundle.model}/report")


@router.get("/monitoring/models/{model}/report", **route_options("monitor"))
async def get_any_report_page(models: Injected[ModelService], model: str) -> Response:
    return model_cards.report_of(await _kept_bundle(models, model))


async def _kept_bundle(models: ModelService, name: str) -> Bundle:
    return (await models.cache.load(models.registry.find(name))).bundle


async def _card(request: Request, bundle: Bundle, report: str) -> Response:
    templates = get_service(request, Templates)
    main = templates.part(
        "card",
        bundle=bundle,
        card=model_cards.card_of(bundle),
        report=report if model_cards.has_report(bundle) else None,
        page_context=await get_service(request, PageContextSource).current(),
        root=root_of(request),
    )
    return templates.page(request, "Model card", main, section="model")
