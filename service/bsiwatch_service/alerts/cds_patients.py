"""Which patient a CDS Hooks call is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bsiwatch.clinical.events import Event, Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.stays import open_stay
from bsiwatch.formats.fhir.document import Document
from bsiwatch.formats.fhir.reading import identifiers_of
from bsiwatch.formats.messages.directory import Directory, Identifier
from bsiwatch.formats.messages.translation import Refusal
from bsiwatch_service.alerts.cds_schemas import HookCall
from bsiwatch_service.metrics import Metrics
from bsiwatch_service.patients.repository import PatientSnapshot
from bsiwatch_service.patients.scoring import PatientScorer
from bsiwatch_service.store import keys
from bsiwatch_service.store.client import RedisClient
from bsiwatch_service.store.clock import Clock
from bsiwatch_service.store.keys import PatientKeys

PREFETCH = {"patient": "Patient/{{context.patientId}}"}
_MAX_NUMBERS = 50
_BARE_NUMBERS = keys.COMMON.prefix + b"bare-numbers"


class BareNumbers:
    """A lasting note that HL7 v2 has named a patient by a record number with no authority.

    By default FHIR ids have no authority either, so from then on an id may be someone's number.
    """

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._noted = False

    async def notice(self, events: Sequence[Event]) -> None:
        """Look at the events of an HL7 v2 message, before they are stored."""
        if not self._noted and not all(event.patient.authority for event in events):
            await self._client.one(b"SET", _BARE_NUMBERS, 1)
            self._noted = True

    async def exist(self) -> bool:
        return bool(await self._client.one(b"EXISTS", _BARE_NUMBERS))


class Resolution(NamedTuple):
    """The patient of a call, if the service knows them.

    With no `snapshot`, the call is still `resolved` if the site map says that the feeds would have
    named the patient as the call does. The feeds have then never mentioned them.
    """

    snapshot: PatientSnapshot | None
    resolved: bool


@dataclass(frozen=True)
class ChartResolver:
    """Finds the patient whose chart is open, by their record numbers or else by their FHIR id."""

    clock: Clock
    scorer: PatientScorer
    bare_numbers: BareNumbers
    metrics: Metrics

    async def resolve(self, call: HookCall, site: SiteMap) -> Resolution:
        """Find a call's patient, and count the call. Raises `Refusal` for an unusable id."""
        directory = Directory(site)
        logical = directory.fhir_patient(call.context.patientId, "", None)
        numbers = directory.patients(_prefetched_identifiers(call), None)[:_MAX_NUMBERS]
        by_id = await self._id_is_safe(logical, numbers, site)
        candidates = [*numbers, logical] if by_id else numbers
        known = await self.scorer.read(
            [PatientKeys(patient) for patient in dict.fromkeys(candidates)],
            await self.clock.now() or 0,
        )
        if known:
            self.metrics.cds_calls["found"].inc()
            # One person may have several records that no feed has merged.
            present = (snapshot for snapshot in known if open_stay(snapshot.stays, snapshot.at))
            return Resolution(next(present, known[0]), True)
        resolved = bool(numbers and site.authorities) or (by_id and site.fhir_ids is not None)
        self.metrics.cds_calls["not_known" if resolved else "unresolved"].inc()
        return Resolution(None, resolved)

    async def _id_is_safe(self, logical: Patient, numbers: list[Patient], site: SiteMap) -> bool:
        """Whether a FHIR id can be looked up without taking it for someone's record number."""
        if logical.authority or site.fhir_ids is not None:
            return all(number.authority != logical.authority for number in numbers)
        # These ids share their namespace with every identifier that has no authority.
        return not numbers and not await self.bare_numbers.exist()


def _prefetched_identifiers(call: HookCall) -> list[Identifier]:
    """Return the present identifiers of the call's Patient, if the EHR sent that resource.

    An identifier with no system could be any kind of number, so its type must say what it is.
    """
    document = Document(max_entries=1)
    try:
        document.add((call.prefetch or {}).get("patient"))
    except (Refusal, OverflowError):
        return []
    return [
        identifier
        for entry in document.entries
        if entry.kind == "Patient" and entry.resource is not None
        if entry.assigned or entry.id == call.context.patientId
        for identifier in identifiers_of(entry.resource.get("identifier", []))
        if identifier.spellings or identifier.kind == "MR"
    ]
