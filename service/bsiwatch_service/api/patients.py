"""Routes that read patients."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.schema import Instant
from bsiwatch.clinical.stays import open_stay
from bsiwatch.clinical.times import HOUR, format_time
from bsiwatch.clinical.versions import in_force
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.api.context import Context, context_of
from bsiwatch_service.api.guard import GuardedRoute, JsonResponse, rules
from bsiwatch_service.api.shapes import Census, Explanation, History, Observations, ServedScore
from bsiwatch_service.errors import NotFound
from bsiwatch_service.ingest.scoring import moments_of, score_json
from bsiwatch_service.store.keys import Place
from bsiwatch_service.store.patients import Snapshot

router = APIRouter(route_class=GuardedRoute, tags=["Patients"])
_PATIENT_RULES = rules("clinician", 404, 422, 503)

Identifier = Annotated[str, Path(alias="id", description="The patient, percent-encoded")]
Authority = Annotated[str, Query(description="Who issued the identifier, if the events named one")]
Bound = Annotated[Instant | None, Query(description="Inclusive, with a UTC offset")]


@router.get("/v1/patients/{id:path}/score", response_model=ServedScore, **_PATIENT_RULES)
async def get_score(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """The score now, worked out afresh from what is stored."""
    context = context_of(request)
    snapshot = await _find(context, authority, identifier)
    (score,) = context.scorer.score([snapshot])
    return JsonResponse(context.scorer.json(snapshot.place.patient, score))


@router.get(
    "/v1/patients/{id:path}/explanation",
    response_model=Explanation,
    **rules("clinician", 404, 422, 501, 503),
)
async def get_explanation(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """The score now, with attributions for any recipe. The `paper` recipe's take a second or so."""
    context = context_of(request)
    snapshot, scorer = await _find(context, authority, identifier), context.scorer.scorer
    fields = context.scorer.json(snapshot.place.patient, context.scorer.score([snapshot])[0])
    if fields["status"] == "scored" and fields["attributions"] is None:
        windows = scorer.windows_at(moments_of([snapshot]))
        fields["base_logit"], rows = await context.estimator.estimate(scorer.bundle, windows)
        fields["attributions"] = dict(zip(scorer.legend.variables, rows[0].tolist(), strict=True))
    return JsonResponse(fields | {"method": scorer.bundle.manifest.attribution_method})


@router.get("/v1/patients/{id:path}/history", response_model=History, **_PATIENT_RULES)
async def get_history(
    request: Request,
    identifier: Identifier,
    authority: Authority = "",
    since: Bound = None,
    until: Bound = None,
    official: Annotated[bool | None, Query(description="Only, or none of, the hourly ones")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 2000,
) -> Response:
    """The newest scores as they were logged, after each message and at the end of each hour."""
    context = context_of(request)
    place, log = (await _find(context, authority, identifier)).place, context.store.scores
    kinds = [False, True] if official is None else [official]
    entries = await log.history(place, since, until, kinds, limit + 1)
    scores = [
        score_json(await log.legend(each.logged.model), place.patient, *each)
        for each in entries[-limit:]
    ]
    return JsonResponse({"scores": scores, "truncated": len(entries) > limit})


@router.get("/v1/patients/{id:path}/observations", response_model=Observations, **_PATIENT_RULES)
async def get_observations(
    request: Request,
    identifier: Identifier,
    authority: Authority = "",
    since: Bound = None,
    variable: str | None = None,
) -> Response:
    """The observations in force within the retention, in catalogue units, oldest first."""
    context = context_of(request)
    snapshot = await _find(context, authority, identifier)

    def answer() -> Response:
        winners = [
            each
            for each in (in_force(versions, snapshot.at) for versions in held)
            if each and variable in (None, each.variable) and (since is None or each.time >= since)
        ]
        winners.sort(key=lambda each: (each.time, each.variable, each.millionths, each.id or ""))
        catalogue = context.scorer.scorer.catalogue
        return JsonResponse({"observations": [event_to_json(each, catalogue) for each in winners]})

    async with context.large_work:
        held = await context.store.patients.versions(snapshot.place)
        return await run_in_threadpool(answer)


@router.get("/v1/census", response_model=Census, **rules("clinician", 422, 503))
async def get_census(request: Request, location: str | None = None) -> Response:
    """Every open stay, with its score now."""
    context = context_of(request)
    now = await context.store.clock.now()
    if now is None:
        return JsonResponse({"at": None, "patients": []})
    # The next hour too: another worker's clock may already have closed this one.
    places = [each.place for each in await context.store.hours.due(now // HOUR + 1)]
    entries = []
    for start in range(0, len(places), BATCH_WINDOWS):
        snapshots = await context.store.patients.read(places[start : start + BATCH_WINDOWS], now)
        entries += _census_entries(context, snapshots, location)
    entries.sort(key=lambda each: (each["risk"] is not None, -(each["risk"] or 0), each["patient"]))
    return JsonResponse({"at": format_time(now), "patients": entries})


def _census_entries(
    context: Context, snapshots: list[Snapshot], location: str | None
) -> list[dict[str, Any]]:
    present = [
        (each, stay.admission)
        for each in snapshots
        if (stay := open_stay(each.stays, each.at)) and location in (None, stay.admission.location)
    ]
    scores = context.scorer.score([snapshot for snapshot, _ in present])
    return [
        context.scorer.json(admission.patient, score)
        | {
            "admitted": format_time(admission.time),
            "location": admission.location,
            "bed": admission.bed,
        }
        for (_, admission), score in zip(present, scores, strict=True)
    ]


async def _find(context: Context, authority: str, identifier: str) -> Snapshot:
    now = await context.store.clock.now()
    found = await context.store.patients.read([Place(Patient(authority, identifier))], now or 0)
    if not found:
        raise NotFound("no such patient; if its events name an authority, add ?authority=")
    return found[0]
