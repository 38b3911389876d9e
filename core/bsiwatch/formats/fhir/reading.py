"""What reading any resource needs: its times, and the patient that it is about."""

import re
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Document, Entry, conditional_identifier, literal
from bsiwatch.formats.messages.directory import Directory, Identifier
from bsiwatch.formats.messages.local_times import MessageTime, to_message_time
from bsiwatch.formats.messages.translation import Refusal, Translation

_DAY = re.compile(r"\d{4}(-\d\d){0,2}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*", re.ASCII)


class ResourceReader:
    """Reads the times and patients of one document's resources, for one translation."""

    def __init__(
        self, document: Document, site: SiteMap, directory: Directory, into: Translation
    ) -> None:
        self.document = document
        self.site = site
        self.directory = directory
        self.into = into
        self._patients: dict[object, Patient] = {}

    def time(self, text: str, source: Entry, field: str) -> MessageTime:
        zone = self.site.timezone
        if self.site.senders:
            zone = self.site.sender(source.sender).timezone or zone
        return _parse_time(text[:50], zone, field)

    def recorded(self, text: str | None, source: Entry) -> int | None:
        """When something was entered, or None. An unusable time must not lose the result."""
        try:
            return self.time(text, source, "").instant if text else None
        except Refusal:
            return None

    def patient(self, subject: resources.Reference | None, source: Entry) -> Patient:
        if not subject:
            raise Refusal(f"{source.kind} has no subject")
        text = subject.get("reference", "")
        if "identifier" in subject or text.startswith("#"):
            return self._resolve_patient(subject, source)
        key = text, source.sender
        if (patient := self._patients.get(key)) is None:
            patient = self._patients[key] = self._resolve_patient(subject, source)
        return patient

    def _resolve_patient(self, subject: resources.Reference, source: Entry) -> Patient:
        if entry := self.document.resolve(subject, source, "Patient"):
            return self.identify(entry)
        text = subject.get("reference", "")
        target = literal(text)
        if (target and target[1] != "Patient") or ("?" in text and "Patient?" not in text):
            raise Refusal("the subject is not a Patient")
        identifier = subject.get("identifier") or conditional_identifier(text)
        identifiers = identifiers_of([identifier] if identifier else [])
        if identifiers and (target is None or self.directory.patients(identifiers, source.sender)):
            return self.directory.patient(identifiers, source.sender)
        if target is None:
            raise Refusal("the subject names no Patient by id or identifier, or in this Bundle")
        return self.directory.fhir_patient(target[2], target[0], source.sender)

    def identify(self, entry: Entry) -> Patient:
        """A Patient resource's record number, or else its logical id."""
        if (patient := self._patients.get(entry)) is None:
            identifiers = identifiers_of(entry.resource.get("identifier", []))
            logical = self.logical(entry)
            # A record number must not fall among the logical ids, where it is someone else's.
            if not entry.assigned and not self.site.authorities:
                bare = self.site.sender(entry.sender).authority == logical.authority
                identifiers = [id_ for id_ in identifiers if id_.spellings or not bare]
            numbered = self.directory.patients(identifiers, entry.sender) or self.site.authorities
            patient = (
                self.directory.patient(identifiers, entry.sender)
                if identifiers and numbered
                else logical
            )
            self._patients[entry] = patient
        return patient

    def logical(self, entry: Entry) -> Patient:
        return self.directory.fhir_patient(entry.id, "", entry.sender)


def identifiers_of(given: list[resources.Identifier], old: bool = False) -> list[Identifier]:
    """Convert FHIR identifiers. Those marked as old are left out unless `old` is set."""
    identifiers = []
    for identifier in given:
        system = identifier.get("system", "")
        kinds = resources.pairs(identifier.get("type", {}))
        kind = "SS" if system.endswith("/us-ssn") else kinds[0][1] if kinds else ""
        if identifier.get("value") and (old or identifier.get("use") != "old"):
            spellings = (system, system.removeprefix("urn:oid:")) if system else ()
            identifiers.append(Identifier(identifier["value"], spellings, kind))
    return identifiers


@lru_cache(maxsize=256)
def _parse_time(text: str, zone: ZoneInfo | None, field: str) -> MessageTime:
    if _DAY.fullmatch(text):
        raise Refusal(f"{field} has no time of day", text)
    try:
        written = datetime.fromisoformat(text if _TIME.fullmatch(text) else "")
    except ValueError:
        raise Refusal(f"{field} is not a time such as 2026-03-02T08:00:00+01:00", text) from None
    return to_message_time(written, zone, field)
