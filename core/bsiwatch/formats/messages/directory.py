"""Which of a message's identifiers names the patient, and which locations are ICUs."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from bsiwatch.clinical.events import UNDATED, Demographics, Patient, check_birth
from bsiwatch.clinical.schema import birth_day
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.errors import EventError
from bsiwatch.formats.messages.translation import Refusal, Translation, identifier, label

# These types, from HL7's table 0203, name an account or a visit, or are issued by a government.
_NOT_RECORD_NUMBERS = {"AN", "VN", "SS", "DL", "PPN"}
_ICU_NAME = re.compile(r"(?<![a-z])[a-z]{0,3}icu(?![a-z])|intensive care", re.IGNORECASE)
_PATH_SEPARATOR = re.compile(r"[,;/>|^]| - ")
_STEP_DOWN = re.compile(r"step.?down|waiting|\bnon\b|\bpost\b", re.IGNORECASE)


class Identifier(NamedTuple):
    """One identifier from a message. `kind` is its type in HL7's table 0203.

    `spellings` are the names that its authority goes by, the most specific first.
    """

    value: str
    spellings: tuple[str, ...]
    kind: str = ""


class Directory:
    """Resolves a message's identifiers to patients, and its locations to ICUs, by the site map."""

    def __init__(self, site: SiteMap) -> None:
        self._site = site
        self._authorities = {
            spelling: (rank, name)
            for rank, (name, spellings) in enumerate(site.authorities.items())
            for spelling in (*spellings, *filter(None, [name]))
        }
        self._icus = {local.casefold(): name for local, name in site.icus.items()}

    def patients(self, identifiers: Iterable[Identifier], sender: str | None) -> list[Patient]:
        """The identifiers that can name a patient, the best first."""
        ranked = []
        for value, spellings, kind in identifiers:
            spellings = spellings or (self._site.sender(sender).authority,)
            if not self._authorities:
                rank = int(kind != "MR")
                name = spellings[0]
            elif listed := [
                self._authorities[alias] for alias in spellings if alias in self._authorities
            ]:
                rank, name = listed[0]
            else:
                continue
            if value and kind not in _NOT_RECORD_NUMBERS:
                ranked.append(((rank, kind != "MR"), Patient(name, value)))
        return [patient for _, patient in sorted(ranked, key=lambda pair: pair[0])]

    def patient(self, identifiers: Sequence[Identifier], sender: str | None) -> Patient:
        """The patient that the best identifier names. Raises `Refusal` if none is usable."""
        if candidates := self.patients(identifiers, sender):
            return check_patient(candidates[0])
        if self._authorities and identifiers:
            seen = ", ".join((*id_.spellings, "none")[0][:60] for id_ in identifiers[:5])
            reason = "no identifier of the patient is from one of the site map's [authorities]"
            raise Refusal(reason, f"it has: {seen}")
        raise Refusal("the patient has no record number")

    def fhir_patient(self, logical_id: str, base: str, sender: str | None) -> Patient:
        """The patient with a FHIR logical id. `base` is the server in an absolute reference."""
        if base:
            authority = self._authorities.get(base, (0, base))[1]
        elif (sender_authority := self._site.sender(sender).fhir_ids) is not None:
            authority = sender_authority
        elif self._site.fhir_ids is not None:
            authority = self._site.fhir_ids
        else:  # A site that lists its authorities may have given the empty one to record numbers.
            authority = "fhir" if self._authorities else ""
        return check_patient(Patient(authority, logical_id))

    def icu(self, names: Sequence[str], into: Translation) -> str | None:
        """The unit's name if a location with these names is an ICU."""
        if self._icus:
            # A name may be a path, such as "General Hospital, MICU, Bed 4".
            parts = (part.strip() for name in names for part in _PATH_SEPARATOR.split(name))
            listed = (self._icus.get(name.casefold()) for name in chain(names, parts))
            return next(filter(None, listed), None)
        for name in names:
            if _ICU_NAME.search(name) and not _STEP_DOWN.search(name):
                into.note("assumed", "a place taken for an ICU by its name: list [icus]")
                return label(name)
        return None


def check_patient(patient: Patient) -> Patient:
    identifier(patient.authority, "the patient's authority")
    identifier(patient.identifier, "the patient's identifier")
    return patient


def add_demographics(event: Demographics, into: Translation) -> None:
    """Add demographics. An impossible birth date is rejected, and the sex is still kept."""
    if (birth_date := event.birth_date) is not None:
        try:
            birth_day(birth_date)
            if event.time != UNDATED:
                check_birth(birth_date, event.time, "message")
        except EventError as error:
            into.reject(Refusal("the birth date cannot be right", str(error)))
            birth_date = None
    if event.sex or birth_date:
        into.add(event._replace(birth_date=birth_date))
