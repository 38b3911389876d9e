"""What reading any resource needs: its times, and the patient that it is about."""

import re
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from bsiwatch.clinical.events import Patient
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Document, Entry, literal, searched
from bsiwatch.formats.messages.directory import Directory, Identifier
from bsiwatch.formats.messages.local_times import MessageTime, moment_of
from bsiwatch.formats.messages.translation import Refusal, Translation

_DAY = re.compile(r"\d{4}(-\d\d){0,2}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*", re.ASCII)


class ResourceReader:
    """One document on its way into one translation."""

    def __init__(
        self, document: Document, site: SiteMap, directory: Directory, into: Translation
    ) -> None:
        self.document = document
        self.site = site
        self.directory = directory
        self.into = into
        self._patients: dict[object, Patient] = {}

    def moment(self, text: str, source: Entry, field: str) -> MessageTime:
        zone = self.site.timezone
        if self.site.senders:
            zone = self.site.sender(source.sender).timezone or zone
        return _moment(text[:50], zone, field)

    def recorded(self, text: str | None, source: Entry) -> int | None:
        """When something was entered. A time that cannot be used is no reason to lose a result."""
        try:
            return self.moment(text, source, "").instant if text else None
        except Refusal:
            return None

    def patient(self, subject: resources.Reference | None, source: Entry) -> Patient:
        if not subject:
            raise Refusal(f"{source.kind} has no subject")
        text = subject.get("reference", "")
        if "identifier" in subject or text.startswith("#"):
            return self._patient(subject, source)
        if (found := self._patients.get(key := (text, source.sender))) is None:
            found = self._patients[key] = self._patient(subject, source)
        return found

    def _patient(self, subject: resources.Reference, source: Entry) -> Patient:
        if entry := self.document.resolve(subject, source, "Patient"):
            return self.known_as(entry)
        text = subject.get("reference", "")
        target = literal(text)
        if (target and target[1] != "Patient") or ("?" in text and "Patient?" not in text):
            raise Refusal("the subject is not a Patient")
        given = subject.get("identifier") or searched(text)
        own = identifiers_of([given] if given else [])
        if own and (target is None or self.directory.patients(own, source.sender)):
            return self.directory.patient(own, source.sender)
        if target is None:
            raise Refusal("the subject names no Patient by id or identifier, or in this Bundle")
        return self.directory.fhir_patient(target[2], target[0], source.sender)

    def known_as(self, entry: Entry) -> Patient:
        """A Patient resource's record number, or else its logical id."""
        if (found := self._patients.get(entry)) is None:
            own = identifiers_of(entry.resource.get("identifier", []))
            logical = self.logical(entry)
            # A record number must not fall among the logical ids, where it is someone else's.
            if not entry.assigned and not self.site.authorities:
                bare = self.site.sender(entry.sender).authority == logical.authority
                own = [each for each in own if each.spellings or not bare]
            numbered = self.directory.patients(own, entry.sender) or self.site.authorities
            found = self.directory.patient(own, entry.sender) if own and numbered else logical
            self._patients[entry] = found
        return found

    def logical(self, entry: Entry) -> Patient:
        return self.directory.fhir_patient(entry.id, "", entry.sender)


def identifiers_of(given: list[resources.Identifier], old: bool = False) -> list[Identifier]:
    found = []
    for each in given:
        system = each.get("system", "")
        kinds = resources.pairs(each.get("type", {}))
        kind = "SS" if system.endswith("/us-ssn") else kinds[0][1] if kinds else ""
        if each.get("value") and (old or each.get("use") != "old"):
            spellings = (system, system.removeprefix("urn:oid:")) if system else ()
            found.append(Identifier(each["value"], spellings, kind))
    return found


@lru_cache(maxsize=256)
def _moment(text: str, zone: ZoneInfo | None, field: str) -> MessageTime:
    if _DAY.fullmatch(text):
        raise Refusal(f"{field} has no time of day", text)
    try:
        written = datetime.fromisoformat(text if _TIME.fullmatch(text) else "")
    except ValueError:
        raise Refusal(f"{field} is not a time such as 2026-03-02T08:00:00+01:00", text) from None
    return moment_of(written, zone, field)
