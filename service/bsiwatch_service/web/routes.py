"""Every page's route."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.times import MINUTE
from bsiwatch.scoring.bundle import Bundle
from bsiwatch_service.errors import NotFound, Unauthorized, Unavailable
from bsiwatch_service.http.dependencies import context_of
from bsiwatch_service.http.guard import principal_of, route_options
from bsiwatch_service.patients.hour_store import HISTORY_DAYS
from bsiwatch_service.patients.lookup import Authority, Identifier, find_patient
from bsiwatch_service.patients.scoring import scoring_batch_of
from bsiwatch_service.web import login as signing
from bsiwatch_service.web import model_cards as cards
from bsiwatch_service.web.pages import PageRoute, pages_of
from bsiwatch_service.web.patient import CHOICES, patient_now, patient_values
from bsiwatch_service.web.reasons import waterfall
from bsiwatch_service.web.rendering import (
    SHOWN,
    STATIC,
    View,
    board_path,
    patient_path,
    root_of,
    static_file,
    tag_of,
)

router = APIRouter(route_class=PageRoute, include_in_schema=False)
router.routes += signing.router.routes
_NEW_MODEL = "the model was changed just now: load the page again"


@router.get("/", **route_options("public"))
async def get_root(request: Request) -> Response:
    authenticator = context_of(request).authenticator
    authorization = request.headers.get("authorization")
    try:
        principal = (
            authenticator.bearer(authorization)
            if authorization
            else await authenticator.signed_in(request)
        )
    except Unauthorized:
        return signing.redirect(request, "sign-in")
    return signing.redirect(request, signing.home_of(principal))


@router.get("/static/{name}", **route_options("public"))
async def get_static(name: str) -> Response:
    if name not in STATIC:
        raise NotFound("there is no such file")
    headers = {"Cache-Control": "max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}
    return Response(static_file(name)[0], headers=headers, media_type=STATIC[name])


@router.get("/board", **route_options("clinician"))
async def get_board(request: Request) -> Response:
    """Every open board asks once a second, so it reads its one parameter itself."""
    pages = pages_of(request)
    unit = request.query_params.get("unit")
    if unit is None:
        return await _units(request)
    view, shown = await pages.board(unit).shared.get()
    await context_of(request).audit.read(principal_of(request).name, "read_board", shown)
    return pages.templates.live(request, unit or "No unit given", view, section="board")


async def _units(request: Request) -> Response:
    pages = pages_of(request)
    now = await context_of(request).store.clock.now() or 0
    units = sorted((unit, len(listed)) for unit, listed in (await pages.roster.units()).items())
    if len(units) == 1 and SHOWN not in request.headers:
        return signing.redirect(request, board_path(units[0][0]))
    html = pages.templates.part(
        "units", units=units, page_context=await pages.page_context(), root="./"
    )
    view = View(html, tag_of(html), pages.templates.as_of(now))
    return pages.templates.live(request, "Units", view, section="board")


@router.get("/patients/{id:path}", **route_options("clinician"))
async def get_patient_page(
    request: Request,
    identifier: Identifier,
    authority: Authority = "",
    days: Annotated[int, Query(ge=0, le=HISTORY_DAYS)] = 0,
    over: Literal["6", "12", "24"] = "12",
) -> Response:
    context = context_of(request)
    pages = pages_of(request)
    root = root_of(request)
    snapshot = await find_patient(request, "read_patient_page", authority, identifier)
    (mark,) = await pages.wards.marks([snapshot.place])
    page_context = await pages.page_context()
    if page_context.model != snapshot.scorer.metadata.model:
        raise Unavailable(_NEW_MODEL)
    occasion = (snapshot.place.member, snapshot.revision, snapshot.at // MINUTE, days, over)
    tag = tag_of(occasion, mark, page_context.mark())
    html = Markup()
    if tag != request.headers.get(SHOWN):
        values = await patient_values(
            context, pages.wards, pages.words, snapshot, page_context, days, int(over)
        )
        html = pages.templates.part("patient", page_context=page_context, root=root, **values)
    view = View(html, tag, pages.templates.as_of(snapshot.at))
    dialogs = "" if SHOWN in request.headers else pages.templates.part("dialogs", **CHOICES)
    title = f"Patient {snapshot.place.patient.identifier}"
    return pages.templates.live(request, title, view, after=dialogs)


@router.get("/estimates/{id:path}", **route_options("clinician"))
async def get_estimate_page(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """Reasons for a model whose scores carry none. They take seconds, so it does not update."""
    context = context_of(request)
    pages = pages_of(request)
    snapshot = await find_patient(request, "read_explanation", authority, identifier)
    page_context = await pages.page_context()
    scorer = snapshot.scorer
    if page_context.model != scorer.metadata.model:
        raise Unavailable(_NEW_MODEL)
    values = patient_now(context, snapshot)
    if values["score"]["risk"] is None or values["score"]["attributions"] is not None:
        return signing.redirect(request, patient_path(snapshot.place.patient))
    windows = scorer.windows_at(scoring_batch_of([snapshot]))
    base_logit, rows = await context.estimator.estimate(scorer.bundle, windows)
    attributions = dict(zip(scorer.metadata.variables, rows[0].tolist(), strict=True))
    values["waterfall"] = waterfall(base_logit, attributions, page_context.threshold)
    main = pages.templates.part(
        "estimate", page_context=page_context, root=root_of(request), **values
    )
    return pages.templates.page(request, "Estimated reasons", main)


@router.get("/model", **route_options("clinician"))
async def get_card_page(request: Request) -> Response:
    return await _card(request, context_of(request).models.champion().bundle, "model/report")


@router.get("/model/report", **route_options("clinician"))
async def get_report_page(request: Request) -> Response:
    return cards.report_of(context_of(request).models.champion().bundle)


@router.get("/monitoring", **route_options("monitor"))
async def get_monitoring_page(request: Request) -> Response:
    pages = pages_of(request)
    view = await pages.monitoring.get()
    return pages.templates.live(request, "Monitoring", view, seconds=5, section="monitoring")


@router.get("/monitoring/models/{model}", **route_options("monitor"))
async def get_any_card_page(request: Request, model: str) -> Response:
    bundle = await _kept_bundle(request, model)
    return await _card(request, bundle, f"monitoring/models/{bundle.model}/report")


@router.get("/monitoring/models/{model}/report", **route_options("monitor"))
async def get_any_report_page(request: Request, model: str) -> Response:
    return cards.report_of(await _kept_bundle(request, model))


async def _kept_bundle(request: Request, model: str) -> Bundle:
    models = context_of(request).models
    return (await models.shelf.load(models.registry.find(model))).bundle


async def _card(request: Request, bundle: Bundle, report: str) -> Response:
    pages = pages_of(request)
    main = pages.templates.part(
        "card",
        bundle=bundle,
        card=cards.card_of(bundle),
        report=report if cards.has_report(bundle) else None,
        page_context=await pages.page_context(),
        root=root_of(request),
    )
    return pages.templates.page(request, "Model card", main, section="model")
