"""An admin's routes to the archive: draining it, the baseline, the audit trail and erasure."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import Response

from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation.drift.report import BaselineSummary
from bsiwatch_service.http.dependencies import context_of
from bsiwatch_service.http.guard import GuardedRoute, JsonResponse, principal_of, route_options
from bsiwatch_service.patients.lookup import Authority, Identifier
from bsiwatch_service.patients.routes import Bound
from bsiwatch_service.store.keys import PatientKeys

router = APIRouter(route_class=GuardedRoute, tags=["Records"])


class Drained(BaseModel):
    batch: int


class Erased(BaseModel):
    """How many identifiers the patient had, and how much was removed. Zero is not an error."""

    identifiers: int
    archive_rows: int
    kept_messages: int


class AuditEntry(BaseModel):
    at: str
    by: str
    action: str
    patient: str | None
    authority: str | None
    request_id: str | None
    details: dict[str, Any]


class AuditTrail(BaseModel):
    """Newest first. `truncated` says that older entries were left out by `limit`."""

    entries: list[AuditEntry]
    truncated: bool


@router.post("/v1/archive/drain", response_model=Drained, **route_options("admin"))
async def post_drain(request: Request) -> Response:
    """Answers once all that was acknowledged before this call is in the archive."""
    return JsonResponse(await context_of(request).errands.ask("drain"))


@router.post(
    "/v1/monitoring/baseline", response_model=BaselineSummary, **route_options("admin", 409, 422)
)
async def post_baseline(
    request: Request, days: Annotated[int, Query(ge=7, le=90)] = 30
) -> Response:
    """Freeze the last days as the site's baseline, which drift alarms are then raised against."""
    by = principal_of(request).name
    return JsonResponse(await context_of(request).errands.ask("freeze", by=by, days=days))


@router.get("/v1/audit", response_model=AuditTrail, **route_options("admin", 422))
async def get_audit(
    request: Request,
    patient: str | None = None,
    authority: Authority = "",
    by: Annotated[str | None, Query(description="A key's name, or a person's")] = None,
    since: Bound = None,
    until: Bound = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> Response:
    """Who read which patient, and who changed what."""
    context = context_of(request)
    named = None if patient is None else Patient(authority, patient)
    entries = await context.errands.ask(
        "audit", patient=named and tuple(named), by=by, bounds=(since, until), limit=limit + 1
    )
    # Under a name that no entry has, this entry would be the only trace of that name.
    place = PatientKeys(named) if named and entries else None
    await context.audit.change(principal_of(request).name, "read_audit", {}, place)
    return JsonResponse({"entries": entries[:limit], "truncated": len(entries) > limit})


@router.delete("/v1/patients/{id:path}", response_model=Erased, **route_options("admin", 422))
async def delete_patient(
    request: Request, identifier: Identifier, authority: Authority = ""
) -> Response:
    """Erase a patient, under all their identifiers, from Redis, its files and the archive.

    After a 503 the erasure goes on by itself. Send it again to learn that it is done.
    """
    by = principal_of(request).name
    errands = context_of(request).errands
    return JsonResponse(await errands.ask("erase", by=by, patient=(authority, identifier)))
