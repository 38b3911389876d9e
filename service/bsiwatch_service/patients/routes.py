"""Routes that read patients."""

from base64 import b64decode
from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.schema import Instant
from bsiwatch.clinical.stays import open_stay
from bsiwatch.clinical.times import format_time
from bsiwatch.clinical.versions import in_force
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import Context, context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, principal_of, route_options
from bsiwatch_service.patients.lookup import (
    UNKNOWN,
    Authority,
    Identifier,
    everyone_present,
    find_patient,
)
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.schemas import (
    Census,
    Explanation,
    History,
    Observations,
    ServedScore,
)
from bsiwatch_service.patients.score_log import HistoryEntry, in_order
from bsiwatch_service.patients.scoring import score_json, scoring_batch_of
from bsiwatch_service.store.codec import unpack_score
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute, tags=["Patients"])
_PATIENT_RULES = route_options("clinician", 404, 422)

Bound = Annotated[Instant | None, Query(description="Inclusive, with a UTC offset")]


@router.get("/v1/patients/{id:path}/score", response_model=ServedScore, **_PATIENT_RULES)
async def get_score(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """The score now, worked out afresh from what is stored."""
    context = context_of(request)
    snapshot = await find_patient(request, "read_score", authority, identifier)
    (score,) = context.scorer.score([snapshot])
    return JsonResponse(context.scorer.json(snapshot.place.patient, score))


@router.get(
    "/v1/patients/{id:path}/explanation",
    response_model=Explanation,
    **route_options("clinician", 404, 422, 501),
)
async def get_explanation(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """The score now, with attributions for any recipe. The `paper` recipe's take a second or so."""
    context = context_of(request)
    snapshot = await find_patient(request, "read_explanation", authority, identifier)
    scorer = snapshot.scorer
    fields = context.scorer.json(snapshot.place.patient, context.scorer.score([snapshot])[0])
    if fields["status"] == "scored" and fields["attributions"] is None:
        windows = scorer.windows_at(scoring_batch_of([snapshot]))
        fields["base_logit"], rows = await context.estimator.estimate(scorer.bundle, windows)
        fields["attributions"] = dict(zip(scorer.metadata.variables, rows[0].tolist(), strict=True))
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
    """The newest scores as they were logged, after each message and at the end of each hour.

    Those that have left Redis come from the archive, which takes longer.
    """
    context = context_of(request)
    store = context.store
    asked = Patient(authority, identifier)
    now = await store.clock.now() or 0
    kinds = [False, True] if official is None else [official]
    found = await store.patients.read([PatientKeys(asked)], now)
    place = found[0].place if found else PatientKeys(store.patients.known_survivor(asked))
    entries = await store.scores.history(place, since, until, kinds, limit + 1)
    whole = await store.hours.whole_since(place, kinds, now)
    wanted = entries[0].stored_score.result.at if len(entries) > limit else since
    older = None
    if whole is not None and (not found or wanted is None or wanted < whole):
        older = await context.errands.ask(
            "history", patient=tuple(asked), bounds=(since, until), kinds=kinds, limit=limit + 1
        )
    if older is not None:
        entries = in_order(
            HistoryEntry(unpack_score(b64decode(each)), kind) for each, kind in older
        )
    elif not found:
        raise NotFound(UNKNOWN)
    await context.audit.read(principal_of(request).name, "read_history", [place])
    scores = [
        score_json(await store.scores.metadata(each.stored_score.model), place.patient, *each)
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
    snapshot = await find_patient(request, "read_observations", authority, identifier)

    def answer() -> Response:
        winners = [
            each
            for each in (in_force(versions, snapshot.at) for versions in held)
            if each and variable in (None, each.variable) and (since is None or each.time >= since)
        ]
        winners.sort(key=lambda each: (each.time, each.variable, each.millionths, each.id or ""))
        return JsonResponse(
            {"observations": [event_to_json(e, context.catalogue) for e in winners]}
        )

    async with context.large_work:
        held = await context.store.patients.versions(snapshot.place)
        return await run_in_threadpool(answer)


@router.get("/v1/census", response_model=Census, **route_options("clinician", 422))
async def get_census(request: Request, location: str | None = None) -> Response:
    """Every open stay, with its score now."""
    context = context_of(request)
    now = await context.store.clock.now()
    if now is None:
        return JsonResponse({"at": None, "patients": []})
    present = await everyone_present(context.store, now)
    places = [place for place, stay in present if location in (None, stay.admission.location)]
    await context.audit.read(principal_of(request).name, "read_census", places)
    entries = []
    for start in range(0, len(places), BATCH_WINDOWS):
        snapshots = await context.store.patients.read(places[start : start + BATCH_WINDOWS], now)
        entries += _census_entries(context, snapshots)
    entries.sort(key=lambda each: (each["risk"] is not None, -(each["risk"] or 0), each["patient"]))
    return JsonResponse({"at": format_time(now), "patients": entries})


def _census_entries(context: Context, snapshots: list[PatientSnapshot]) -> list[dict[str, Any]]:
    present = [(e, stay.admission) for e in snapshots if (stay := open_stay(e.stays, e.at))]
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
