"""Routes that read patients."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.schema import Instant
from bsiwatch.clinical.stays import open_stay
from bsiwatch.clinical.times import format_time
from bsiwatch.clinical.versions import in_force
from bsiwatch.clinical.wire import event_to_json
from bsiwatch.scoring.scorer import BATCH_WINDOWS
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.http.bodies import LargeWork
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.patients.explanations import Explainer
from bsiwatch_service.patients.lookup import NamedPatient, PatientLookup
from bsiwatch_service.patients.repository import PatientRepository, PatientSnapshot
from bsiwatch_service.patients.schemas import Census, Explanation, Observations, ServedScore
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.clock import Clock

router = APIRouter(route_class=GuardedRoute, tags=["Patients"])
_PATIENT_OPTIONS = route_options("clinician", 404, 422)

Bound = Annotated[Instant | None, Query(description="Inclusive, with a UTC offset")]


@router.get("/v1/patients/{id:path}/score", response_model=ServedScore, **_PATIENT_OPTIONS)
async def get_score(
    caller: Caller,
    patient: NamedPatient,
    lookup: Injected[PatientLookup],
    scorer: Injected[PatientScorer],
) -> Response:
    """The score now, worked out afresh from what is stored."""
    return JsonResponse(scorer.score_now(await lookup.find(caller, "read_score", patient)))


@router.get(
    "/v1/patients/{id:path}/explanation",
    response_model=Explanation,
    **route_options("clinician", 404, 422, 501),
)
async def get_explanation(
    caller: Caller,
    patient: NamedPatient,
    lookup: Injected[PatientLookup],
    explainer: Injected[Explainer],
) -> Response:
    """The score now, with attributions for any recipe. The `paper` recipe's take a second or so."""
    snapshot = await lookup.find(caller, "read_explanation", patient)
    method = snapshot.scorer.bundle.manifest.attribution_method
    return JsonResponse(await explainer.explain(snapshot) | {"method": method})


@router.get("/v1/patients/{id:path}/observations", response_model=Observations, **_PATIENT_OPTIONS)
async def get_observations(
    caller: Caller,
    patient: NamedPatient,
    lookup: Injected[PatientLookup],
    patients: Injected[PatientRepository],
    catalogue: Injected[Catalogue],
    large_work: Injected[LargeWork],
    since: Bound = None,
    variable: str | None = None,
) -> Response:
    """The observations in force within the retention, in catalogue units, oldest first."""
    snapshot = await lookup.find(caller, "read_observations", patient)

    def answer() -> Response:
        observations = [
            version
            for version in filter(None, (in_force(versions, snapshot.at) for versions in held))
            if variable in (None, version.variable) and (since is None or version.time >= since)
        ]
        observations.sort(
            key=lambda event: (event.time, event.variable, event.millionths, event.id or "")
        )
        return JsonResponse(
            {"observations": [event_to_json(event, catalogue) for event in observations]}
        )

    async with large_work:
        held = await patients.versions(snapshot.patient_keys)
        return await run_in_threadpool(answer)


@router.get("/v1/census", response_model=Census, **route_options("clinician", 422))
async def get_census(
    caller: Caller,
    clock: Injected[Clock],
    lookup: Injected[PatientLookup],
    scorer: Injected[PatientScorer],
    audit: Injected[AuditLog],
    location: str | None = None,
) -> Response:
    """Every open stay, with its score now."""
    now = await clock.now()
    if now is None:
        return JsonResponse({"at": None, "patients": []})
    present = await lookup.everyone_present(now)
    patients = [
        patient_keys
        for patient_keys, stay in present
        if location in (None, stay.admission.location)
    ]
    await audit.read(caller.name, "read_census", patients)
    rows = []
    for start in range(0, len(patients), BATCH_WINDOWS):
        rows += _census_rows(
            scorer, await scorer.read(patients[start : start + BATCH_WINDOWS], now)
        )
    rows.sort(key=lambda row: (row["risk"] is not None, -(row["risk"] or 0), row["patient"]))
    return JsonResponse({"at": format_time(now), "patients": rows})


def _census_rows(scorer: PatientScorer, snapshots: list[PatientSnapshot]) -> list[dict[str, Any]]:
    present = [
        (snapshot, stay)
        for snapshot in snapshots
        if (stay := open_stay(snapshot.stays, snapshot.at))
    ]
    scores = scorer.score([snapshot for snapshot, _ in present])
    return [
        scorer.json(stay.admission.patient, score)
        | {
            "admitted": format_time(stay.admission.time),
            "start_assumed": stay.start_assumed,
            "location": stay.admission.location,
            "bed": stay.admission.bed,
        }
        for (_, stay), score in zip(present, scores, strict=True)
    ]
