"""What the codes of a message mean: LOINC, MDC, SNOMED CT, and a site's own."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from importlib import resources
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from bsiwatch.clinical.site_map import IGNORE, SiteMap, SpecimenKind

# A coding is a system and a code. Either may be empty.
Coding: TypeAlias = tuple[str, str]
Value = TypeVar("Value")

_SYSTEMS = {
    spelling: system
    for system, spellings in {
        "loinc": ("http://loinc.org", "urn:oid:2.16.840.1.113883.6.1", "LN", "LOINC"),
        "mdc": ("urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24", "MDC"),
        "snomed": ("http://snomed.info/sct", "SCT", "SNM", "SNOMED", "SNOMED-CT"),
    }.items()
    for spelling in spellings
}
_NOT_BLOOD = re.compile(
    r"urine|csf|fluid|spinal|ascit|pleur|periton|dialys|drain|stool|sputum|swab|tissue|\btip|\bcord"
    r"|mortem|marrow",
    re.IGNORECASE,
)
_BLOOD = re.compile(r"\b(blood|serum|plasma)\b", re.IGNORECASE)
_VENOUS = re.compile(r"venous", re.IGNORECASE)


class Meaning(NamedTuple):
    """The result of looking up a code.

    `name` is a variable or a kind of test if accepted, and otherwise the reason or the code. `unit`
    is the site map's unit for a value that has none. A lower `rank` is a better source.
    """

    verdict: Literal["accepted", "refused", "unmapped", "conflict"]
    name: str
    unit: str | None = None
    rank: int = 0


@cache
def _shipped() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("codes.toml").read_text("utf-8"))


@cache
def standard_codes() -> dict[Coding, Meaning]:
    """The meaning of each shipped code, keyed by system ("loinc", "mdc" or "snomed") and code."""
    meanings = {}
    for system in ("loinc", "mdc", "snomed"):
        for name, codes in _shipped()[system].items():
            for rank, code in enumerate(codes.split()):
                meanings[system, code] = Meaning("accepted", name, None, rank)
        for reason, codes in _shipped()["refused"][system].items():
            meanings |= {(system, code): Meaning("refused", reason) for code in codes.split()}
    return meanings


def coded_unit(code: str) -> str:
    """The UCUM spelling of an MDC or SNOMED CT unit. Any other text is returned as it is."""
    return str(_shipped()["units"].get(code, code))


def coded_organism(codings: Iterable[Coding]) -> str | None:
    names = _shipped()["organisms"]
    snomed_codes = (code for system, code in codings if _SYSTEMS.get(system) == "snomed")
    return next((names[code] for code in snomed_codes if code in names), None)


def is_device_code(coding: Coding) -> bool:
    return _SYSTEMS.get(coding[0]) == "mdc"


class Vocabulary:
    """Looks up test and specimen codes, first in the site map and then in the standard codes.

    A site map names a code as `code`, or as `system|code`, which is tried first.
    """

    def __init__(self, site: SiteMap) -> None:
        self._local = {
            local: Meaning("refused", "the site map says so")
            if code.variable == IGNORE
            else Meaning("accepted", code.variable, code.unit)
            for local, code in site.codes.items()
        } | {local: Meaning("accepted", test) for local, test in site.tests.items()}
        self._local_specimens = site.specimens
        self._specimens: dict[str, SpecimenKind] = {
            code: kind for kind, codes in _shipped()["specimens"].items() for code in codes.split()
        }

    def meaning(self, codings: tuple[Coding, ...], vital_sign: bool = False) -> Meaning:
        """The combined meaning of one concept's codings. A refused coding overrides the rest."""
        meanings = [meaning for meaning in map(self._lookup, codings) if meaning is not None]
        if refused := [meaning for meaning in meanings if meaning.verdict == "refused"]:
            return refused[0]
        if not meanings:
            system, code = codings[0] if codings else ("", "no code")
            return Meaning("unmapped", f"{system[-80:]}|{code[:60]}" if system else code[:60])
        meanings = [meaning for meaning in meanings if meaning.name != "oxygen_saturation"]
        if not meanings:
            reason = "a laboratory's oxygen saturation"
            return Meaning("accepted", "spo2") if vital_sign else Meaning("refused", reason)
        if len(names := sorted({meaning.name for meaning in meanings})) > 1:
            if names == ["blood_culture", "culture"]:
                return Meaning("accepted", "blood_culture")
            return Meaning("conflict", " and ".join(names))
        return max(meanings, key=lambda meaning: meaning.unit is not None)

    def specimen(self, codings: Iterable[Coding], text: str) -> SpecimenKind | None:
        """The kind of a specimen, from its codes or else its text. None if neither is known."""
        codings = list(codings)
        for coding in codings:
            if kind := _lookup_local(self._local_specimens, coding):
                return kind
        if kind := self._local_specimens.get(text):
            return kind
        if kinds := {self._specimens[code] for _, code in codings if code in self._specimens}:
            return "other" if "other" in kinds else "venous" if "venous" in kinds else "blood"
        return _specimen_from_text(" ".join((text[:200], *(code[:40] for _, code in codings[:5]))))

    def _lookup(self, coding: Coding) -> Meaning | None:
        # A LOINC code is known by its shape, so it may come without its system.
        system = _SYSTEMS.get(coding[0], "") if coding[0] else "loinc"
        return _lookup_local(self._local, coding) or standard_codes().get((system, coding[1]))


def _lookup_local(table: Mapping[str, Value], coding: Coding) -> Value | None:
    return table.get("|".join(coding)) or table.get(coding[1])


@lru_cache(maxsize=256)
def _specimen_from_text(text: str) -> SpecimenKind | None:
    if _NOT_BLOOD.search(text):
        return "other"
    return None if not _BLOOD.search(text) else "venous" if _VENOUS.search(text) else "blood"
