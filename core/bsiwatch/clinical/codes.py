"""What the codes of a message mean: LOINC, MDC, SNOMED CT, and a site's own."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from bsiwatch.clinical.catalogue import Variable
from bsiwatch.clinical.site_map import IGNORE, SiteMap, SpecimenKind

# A coding is a system and a code. Either may be empty.
Coding: TypeAlias = tuple[str, str]
Value = TypeVar("Value")

_SYSTEMS = {
    spelling: system
    for system, spellings in {
        "loinc": ("http://loinc.org", "urn:oid:2.16.840.1.113883.6.1", "LN", "LOINC"),
        "mdc": ("urn:iso:std:iso:11073:10101", "urn:oid:2.16.840.1.113883.6.24", "MDC", "MDIL"),
        "snomed": ("http://snomed.info/sct", "SCT", "SNM", "SNOMED", "SNOMED-CT"),
    }.items()
    for spelling in spellings
}
# Philips writes an MDC code as its partition and its term, in hexadecimal.
_MDIL = re.compile(r"(000[0-9a-f])-([0-9a-f]{4})", re.IGNORECASE)
_NOT_BLOOD = re.compile(
    r"urine|csf|fluid|spinal|ascit|pleur|periton|dialysate|effluent|stool|sputum|tissue"
    r"|\bcord\b|mortem|marrow",
    re.IGNORECASE,
)
# These are other specimens when they stand alone, and say where blood came from beside that word.
_SOURCES = re.compile(r"drain|swab|\btip\b", re.IGNORECASE)
_BLOOD = re.compile(r"\b(blood|bld|serum|plasma)\b", re.IGNORECASE)
_VESSEL = re.compile(r"\b(art|arterial|artery|capillary|fingerstick)\b", re.IGNORECASE)
_VENOUS = re.compile(r"venous|\b(ven|vein)\b|pulmonary arter", re.IGNORECASE)
_BOTTLE = re.compile(r"blood culture (bottle|vial|medi)", re.IGNORECASE)


class Meaning(NamedTuple):
    """The result of looking up a code.

    `name` is a variable or a kind of test if accepted, and otherwise the reason or the code. `unit`
    is the site map's unit for a value that has none. A lower `rank` is a better source.
    """

    verdict: Literal["accepted", "refused", "unmapped", "conflict"]
    name: str
    unit: str | None = None
    rank: int = 0


class SpecimenType(NamedTuple):
    """What a specimen is. `kind` is None if that is not known, and `written` is its code or text.

    It is `mapped` if the site map gave its kind. `names_blood` is whether its words include blood.
    """

    kind: SpecimenKind | None
    written: str
    mapped: bool = False
    names_blood: bool = False


# LOINC's 2708-6 means this unless it is known to be a vital sign.
LABORATORY_SATURATION = Meaning("refused", "a laboratory's oxygen saturation")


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


def spelt_unit(written: str, site: SiteMap) -> str:
    """A unit after the site's own spellings, and MDC's and SNOMED CT's codes, are translated."""
    return site.units.get(written) or str(_shipped()["units"].get(_from_mdil(written), written))


def default_unit(variable: Variable, of_code: str | None, site: SiteMap) -> str | None:
    """The unit of a value that gives none: its code's, or else the site's for its variable."""
    configured = of_code or site.default_units.get(variable.name)
    return configured or (variable.unit if variable.unitless else None)


def _from_mdil(code: str) -> str:
    """The MDC number of one of Philips's MDIL codes. Any other text is returned as it is."""
    match = _MDIL.fullmatch(code)
    return str(int(match[1] + match[2], 16)) if match else code


def coded_organism(codings: Iterable[Coding]) -> str | None:
    names = _shipped()["organisms"]
    snomed_codes = (code for system, code in codings if _SYSTEMS.get(system) == "snomed")
    return next((names[code] for code in snomed_codes if code in names), None)


def is_device_code(coding: Coding) -> bool:
    return _standard_form(coding)[0] == "mdc"


def _standard_form(coding: Coding) -> Coding:
    """A coding as `standard_codes` keys it. LOINC and MDIL codes are also known by their shape."""
    system, code = coding
    standard = _SYSTEMS.get(system, "")
    if (standard == "mdc" or not system) and _MDIL.fullmatch(code):
        return "mdc", _from_mdil(code)
    return standard if system else "loinc", code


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
            return Meaning("accepted", "spo2") if vital_sign else LABORATORY_SATURATION
        if len(names := sorted({meaning.name for meaning in meanings})) > 1:
            if names == ["blood_culture", "culture"]:
                return Meaning("accepted", "blood_culture")
            return Meaning("conflict", " and ".join(names))
        return max(meanings, key=lambda meaning: meaning.unit is not None)

    def specimen(self, codings: Sequence[Coding], text: str) -> SpecimenType:
        """A specimen's type, by the site map, or else by its standard codes, or else its words."""
        written = codings[0][1] if codings else text
        mapped = (_lookup_local(self._local_specimens, coding) for coding in codings)
        if kind := next(filter(None, mapped), None) or self._local_specimens.get(text):
            return SpecimenType(kind, written, mapped=True)
        if kinds := {self._specimens[code] for _, code in codings if code in self._specimens}:
            kind = "other" if "other" in kinds else "venous" if "venous" in kinds else "blood"
            return SpecimenType(kind, written)
        words = " ".join((text[:200], *(code[:40] for _, code in codings[:5])))
        names_blood = bool(_BLOOD.search(_BOTTLE.sub("", words)))
        return SpecimenType(_specimen_from_text(words), written, names_blood=names_blood)

    def _lookup(self, coding: Coding) -> Meaning | None:
        return _lookup_local(self._local, coding) or standard_codes().get(_standard_form(coding))


def _lookup_local(table: Mapping[str, Value], coding: Coding) -> Value | None:
    return table.get("|".join(coding)) or table.get(coding[1])


@lru_cache(maxsize=256)
def _specimen_from_text(text: str) -> SpecimenKind | None:
    blood = _BLOOD.search(text)
    if _NOT_BLOOD.search(text) or (_SOURCES.search(text) and not blood):
        return "other"
    if _VENOUS.search(text):
        return "venous"
    return "blood" if blood or _VESSEL.search(text) else None
