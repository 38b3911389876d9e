"""Routes that use the archive: history, the audit trail, draining and erasure."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.responses import Response

from bsiwatch.clinical.events import Patient
from bsiwatch_service.archive.client import ArchiverClient
from bsiwatch_service.archive.history import HistoryReader, Period
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.http.dependencies import Injected
from bsiwatch_service.http.guard import Caller, GuardedRoute, route_options
from bsiwatch_service.http.responses import JsonResponse
from bsiwatch_service.models.service import ModelService
from bsiwatch_service.patients.lookup import Authority, NamedPatient
from bsiwatch_service.patients.routes import Bound
from bsiwatch_service.patients.schemas import History
from bsiwatch_service.patients.scoring import score_json
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute)


class Drained(BaseModel):
    """The number of the archive's newest batch."""

    batch: int


class Erased(BaseModel):
    """How many identifiers the patient had, and how much was removed. Zero is not an error."""

    identifiers: int
    archive_rows: int
    kept_messages: int


class AuditEntry(BaseModel):
    """One read or change, and who made it."""

    at: str
    by: str
    action: str
    patient: str | None
    authority: str | None
    request_id: str | None
    details: dict[str, Any]


class AuditTrail(BaseModel):
    """Audit entries, newest first. `truncated` says that older entries were left out by `limit`."""

    entries: list[AuditEntry]
    truncated: bool


@router.get(
    "/v1/patients/{id:path}/history",
    response_model=History,
    tags=["Patients"],
    **route_options("clinician", 404, 422),
)
async def get_history(
    caller: Caller,
    patient: NamedPatient,
    history: Injected[HistoryReader],
    models: Injected[ModelService],
    clock: Injected[Clock],
    audit: Injected[AuditLog],
    since: Bound = None,
    until: Bound = None,
    official: Annotated[bool | None, Query(description="Only, or none of, the hourly ones")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 2000,
) -> Response:
    """The newest scores as they were logged, after each message and at the end of each hour.

    Those that have left Redis come from the archive, which takes longer.
    """
    kinds = [False, True] if official is None else [official]
    now = await clock.now() or 0
    patient_keys, entries = await history.scores(
        patient, Period(since, until), kinds, limit + 1, now
    )
    await audit.read(caller.name, "read_history", [patient_keys])
    scores = [
        score_json(
            await models.metadata.load(entry.stored_score.model), patient_keys.patient, *entry
        )
        for entry in entries[-limit:]
    ]
    return JsonResponse({"scores": scores, "truncated": len(entries) > limit})


@router.post(
    "/v1/archive/drain", response_model=Drained, tags=["Records"], **route_options("admin")
)
async def post_drain(archiver: Injected[ArchiverClient]) -> Response:
    """Answers once all that was acknowledged before this call is in the archive."""
    return JsonResponse(await archiver.ask("drain"))


@router.get("/v1/audit", response_model=AuditTrail, tags=["Records"], **route_options("admin", 422))
async def get_audit(
    caller: Caller,
    history: Injected[HistoryReader],
    audit: Injected[AuditLog],
    patient: str | None = None,
    authority: Authority = "",
    by: Annotated[str | None, Query(description="A key's name, or a person's")] = None,
    since: Bound = None,
    until: Bound = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """Who read which patient, and who changed what."""
    named = None if patient is None else Patient(authority, patient)
    entries = await history.audit(named, by, Period(since, until), limit + 1)
    # Under a name that no entry has, this entry would be the only trace of that name.
    patient_keys = PatientKeys(named) if named and entries else None
    await audit.change(caller.name, "read_audit", {}, patient_keys)
    return JsonResponse({"entries": entries[:limit], "truncated": len(entries) > limit})


@router.delete(
    "/v1/patients/{id:path}", response_model=Erased, tags=["Records"], **route_options("admin", 422)
)
async def delete_patient(
    caller: Caller, patient: NamedPatient, archiver: Injected[ArchiverClient]
) -> Response:
    """Erase a patient, under all their identifiers, from Redis, its files and the archive.

    After a 503 the erasure goes on by itself. Send it again to learn that it is done.
    """
    return JsonResponse(await archiver.ask("erase", by=caller.name, patient=tuple(patient)))
