"""Finding patients for a caller, which the audit trail records."""

from typing import Annotated

from fastapi import Depends, Path, Query

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.stays import Stay
from bsiwatch.clinical.times import HOUR
from bsiwatch_service.auth.audit import AuditLog
from bsiwatch_service.auth.principals import Principal
from bsiwatch_service.errors import NotFound
from bsiwatch_service.patients.hour_store import HISTORY_DAYS, HourStore
from bsiwatch_service.patients.repository import PatientRepository, PatientSnapshot
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

Authority = Annotated[str, Query(description="Who issued the identifier, if the events named one")]
UNKNOWN = "no such patient; if its events name an authority, add ?authority="
_PATIENT_BATCH_SIZE = 512


async def _named_patient(
    identifier: Annotated[str, Path(alias="id", description="The patient, percent-encoded")],
    authority: Authority = "",
) -> Patient:
    return Patient(authority, identifier)


NamedPatient = Annotated[Patient, Depends(_named_patient)]


class PatientLookup:
    """Finds one patient, or everyone in an ICU."""

    def __init__(
        self,
        clock: Clock,
        patients: PatientRepository,
        hours: HourStore,
        scorer: PatientScorer,
        audit: AuditLog,
    ) -> None:
        self._clock = clock
        self._patients = patients
        self._hours = hours
        self._scorer = scorer
        self._audit = audit

    async def find(self, caller: Principal, action: str, patient: Patient) -> PatientSnapshot:
        """Return the patient now, or their survivor. The audit trail records `action`."""
        snapshots = await self._scorer.read([PatientKeys(patient)], await self._clock.now() or 0)
        if not snapshots:
            raise NotFound(f"{UNKNOWN}. After {HISTORY_DAYS} days only a patient's history remains")
        await self._audit.read(caller.name, action, [snapshots[0].patient_keys])
        return snapshots[0]

    async def everyone_present(self, now: int) -> list[tuple[PatientKeys, Stay]]:
        """Return every open stay. Whoever shows any of them records that in the audit trail."""
        # The next hour counts too, since another worker's clock may already have closed this one.
        patients = [due.patient_keys for due in await self._hours.due(now // HOUR + 1)]
        present = []
        for start in range(0, len(patients), _PATIENT_BATCH_SIZE):
            batch = patients[start : start + _PATIENT_BATCH_SIZE]
            present += await self._patients.open_stays(batch, now)
        return present
