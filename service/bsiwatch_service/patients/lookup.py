"""Finding patients for a caller, which the audit trail records."""

from typing import Annotated

from fastapi import Path, Query
from starlette.requests import Request

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch_service.errors import NotFound
from bsiwatch_service.http.dependencies import context_of
from bsiwatch_service.http.guard import principal_of
from bsiwatch_service.patients.hour_store import HISTORY_DAYS
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.store.keys import PatientKeys
from bsiwatch_service.store.store import Store

Identifier = Annotated[str, Path(alias="id", description="The patient, percent-encoded")]
Authority = Annotated[str, Query(description="Who issued the identifier, if the events named one")]
UNKNOWN = "no such patient; if its events name an authority, add ?authority="
_PATIENT_BATCH_SIZE = 512


async def find_patient(
    request: Request, action: str, authority: str, identifier: str
) -> PatientSnapshot:
    """The patient now, or their survivor. `action` says in the audit trail what was read."""
    context = context_of(request)
    now = await context.store.clock.now()
    found = await context.store.patients.read(
        [PatientKeys(Patient(authority, identifier))], now or 0
    )
    if not found:
        raise NotFound(f"{UNKNOWN}. After {HISTORY_DAYS} days only a patient's history remains")
    await context.audit.read(principal_of(request).name, action, [found[0].place])
    return found[0]


async def everyone_present(store: Store, now: int) -> list[tuple[PatientKeys, Stay]]:
    """Every open stay. Whoever shows any of them records that in the audit trail."""
    # The next hour too: another worker's clock may already have closed this one.
    places = [each.place for each in await store.hours.due(now // HOUR + 1)]
    present = []
    for start in range(0, len(places), _PATIENT_BATCH_SIZE):
        present += await store.patients.open_stays(places[start : start + _PATIENT_BATCH_SIZE], now)
    return present
