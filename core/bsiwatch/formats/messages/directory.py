"""Which of a message's identifiers names the patient, and which places are ICUs."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bsiwatch.clinical.events import UNDATED, Demographics, Patient, check_birth
from bsiwatch.clinical.schema import Sex, birth_day
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.errors import EventError
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier, label

# From HL7's table 0203: numbers that name an account or a visit, or that a state gave out.
_NOT_RECORD_NUMBERS = {"AN", "VN", "SS", "DL", "PPN"}
_ICU_NAME = re.compile(r"(?<![a-z])[a-z]{0,3}icu(?![a-z])|intensive care", re.IGNORECASE)
_STEP_DOWN = re.compile(r"step.?down|waiting|\bnon\b|\bpost\b", re.IGNORECASE)


class Identifier(NamedTuple):
    """`spellings` are the names that its authority goes by, the most telling first."""

    value: str
    spellings: tuple[str, ...]
    kind: str = ""


class Directory:
    def __init__(self, site: SiteMap) -> None:
        self._site = site
        self._authorities = {
            spelling: (rank, name)
            for rank, (name, spellings) in enumerate(site.authorities.items())
            for spelling in (*spellings, *filter(None, [name]))
        }
        self._icus = {local.casefold(): name for local, name in site.icus.items()}

    def patients(self, identifiers: Iterable[Identifier], sender: str | None) -> list[Patient]:
        """Those that can name a patient, the best first."""
        ranked = []
        for value, spellings, kind in identifiers:
            spellings = spellings or (self._site.sender(sender).authority,)
            if not self._authorities:
                rank = int(kind != "MR")
                name = spellings[0]
            elif listed := [self._authorities[s] for s in spellings if s in self._authorities]:
                rank, name = listed[0]
            else:
                continue
            if value and kind not in _NOT_RECORD_NUMBERS:
                ranked.append(((rank, kind != "MR"), Patient(name, value)))
        return [patient for _, patient in sorted(ranked, key=lambda each: each[0])]

    def patient(self, identifiers: Sequence[Identifier], sender: str | None) -> Patient:
        if found := self.patients(identifiers, sender):
            return checked(found[0])
        if self._authorities and identifiers:
            seen = ", ".join((*each.spellings, "none")[0][:60] for each in identifiers[:5])
            reason = "no identifier of the patient is from one of the site map's [authorities]"
            raise Refusal(reason, f"it has: {seen}")
        raise Refusal("the patient has no record number")

    def fhir_patient(self, logical_id: str, base: str, sender: str | None) -> Patient:
        """`base` is the server that an absolute reference names."""
        if base:
            authority = self._authorities.get(base, (0, base))[1]
        elif (own := self._site.sender(sender).fhir_ids) is not None:
            authority = own
        elif self._site.fhir_ids is not None:
            authority = self._site.fhir_ids
        else:  # A site that lists its authorities may have given the empty one to record numbers.
            authority = "fhir" if self._authorities else ""
        return checked(Patient(authority, logical_id))

    def icu(self, names: Sequence[str], into: Translation) -> str | None:
        """The unit's name if a place with these names is an ICU."""
        if self._icus:
            return next(filter(None, (self._icus.get(name.casefold()) for name in names)), None)
        for name in names:
            if _ICU_NAME.search(name) and not _STEP_DOWN.search(name):
                into.note("assumed", "a place taken for an ICU by its name: list [icus]")
                return label(name)
        return None


def checked(patient: Patient) -> Patient:
    identifier(patient.authority, "the patient's authority")
    identifier(patient.identifier, "the patient's identifier")
    return patient


def add_demographics(event: Demographics, into: Translation) -> None:
    """A birth date that cannot be right is rejected, and the sex is still taken."""
    sex: Sex | None = event.sex
    if (born := event.birth_date) is not None:
        try:
            birth_day(born)
            if event.time != UNDATED:
                check_birth(born, event.time, "message")
        except EventError as error:
            into.reject(Refusal("the birth date cannot be right", str(error)))
            born = None
    if sex or born:
        into.add(event._replace(birth_date=born))
