"""From a coded result, with its value and unit as they were written, to an observation."""

import re
from dataclasses import replace
from typing import TypeAlias

from bsiwatch.clinical.catalogue import MILLION, Catalogue, Conversion, Variable
from bsiwatch.clinical.codes import (
    Coding,
    Meaning,
    SpecimenType,
    Value,
    Vocabulary,
    default_unit,
    spelt_unit,
)
from bsiwatch.clinical.events import Observation, Patient
from bsiwatch.clinical.schema import Status
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.clinical.units import parse_unit
from bsiwatch.formats.messages.translation import Refusal, Translation

CULTURE_TESTS = frozenset(("blood_culture", "culture", "gram_stain"))
PRESSURES = ("sbp", "dbp", "map")
LIMIT = "a value such as <0.5 or >150, taken as that number"
_UREA_NITROGEN_SHARE = 0.4665  # This is the share of urea's mass that is nitrogen.
_NO_VALUE = -99  # Monitors send -999 or -99.9 when they have no value.
# A value may be a bound, and may have its unit after it.
_NUMBER = re.compile(
    r"(?:(?P<under><=?|=<|\u2264|less than|below|under)"
    r"|(?P<over>>=?|=>|\u2265|(?:greater|more) than|above|over))? ?"
    r"(?P<number>[-+]?(?:\d{1,12}(?:\.\d{0,20})?|\.\d{1,20}))"
    r"(?P<unit> .+|[^ \d.].*)?",
    re.ASCII | re.IGNORECASE,
)
_PRESSURES = re.compile(
    r"(\d{1,3}) ?/ ?(\d{1,3}|P|palp\w*)(?: ?\( ?(\d{1,3}) ?\))?(?: ?([a-z].*))?",
    re.ASCII | re.IGNORECASE,
)
_CULTURE_NAME = re.compile(r"[ck]ult", re.IGNORECASE)


# A measurement's values share their patient, time, status, `recorded_at`, id and sender.
SharedFields: TypeAlias = tuple[Patient, int, Status, int | None, str, str | None]
_MAX_CACHE_ENTRIES = 4096
_MAX_VALUE_LENGTH = 200


class Measurements:
    """Turns coded results into observations, checking their specimens, values and units."""

    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._site = site
        self.vocabulary = Vocabulary(site)
        self._variables = {variable.name: variable for variable in catalogue} | {
            "urea": catalogue["bun"]
        }
        self.labs = {name for name, variable in self._variables.items() if variable.kind == "lab"}
        # These are cached because a feed repeats the same few codes and units.
        self._meanings: dict[object, Meaning] = {}
        self._conversions: dict[object, Conversion] = {}

    def meaning(self, codings: tuple[Coding, ...], vital_sign: bool = False) -> Meaning:
        key = codings, vital_sign
        return self._meanings.get(key) or _cache_put(
            self._meanings, key, self.vocabulary.meaning(*key)
        )

    @staticmethod
    def note_unaccepted(meaning: Meaning, into: Translation) -> None:
        """Note why a code that is not accepted gives no event."""
        if meaning.verdict == "conflict":
            raise Refusal(f"its codes disagree: they mean {meaning.name}")
        if meaning.verdict == "unmapped":
            into.note("unmapped", meaning.name)
        else:
            into.skip(meaning.name)

    @staticmethod
    def accepts_specimen(name: str, specimen: SpecimenType, into: Translation) -> bool:
        """Whether a lab test counts on a specimen. Raises `Refusal` if its type is unknown."""
        kind = specimen.kind
        if kind is None:
            written = specimen.written[:40]
            raise Refusal(f"the specimen type {written!r} is not known: add it to [specimens]")
        if kind == "other" or (kind == "venous" and name == "paco2"):
            into.note("ignored", "not measured in blood" if kind == "other" else "venous pCO2")
            return False
        return True

    @classmethod
    def accepts_culture(
        cls, specimen: SpecimenType, coded_as_blood: bool, into: Translation
    ) -> bool:
        """Whether a culture is of blood. Only the site map can have a blood culture's code ignored.

        Its specimen's words are often only where the needle went in.
        """
        if not coded_as_blood or specimen.mapped:
            return cls.accepts_specimen("culture", specimen, into)
        if specimen.kind == "other" and not specimen.names_blood:
            raise Refusal(
                f"a blood culture's specimen {specimen.written[:40]!r} may not be blood: "
                "add it to [specimens]"
            )
        return True

    @classmethod
    def orders_culture(cls, meaning: Meaning, name: str, into: Translation) -> bool:
        """Whether an order is for a culture. An unmapped one that sounds like it is reported."""
        if meaning.verdict == "accepted" and meaning.name in ("blood_culture", "culture"):
            return True
        if meaning.verdict == "unmapped" and _CULTURE_NAME.search(name):
            cls.note_unaccepted(meaning, into)
        else:
            into.note("ignored", "an order that is not for a blood culture")
        return False

    def add(
        self,
        shared: SharedFields,
        meaning: Meaning,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> None:
        """Add the observations for one result. Raises `Refusal` if it cannot be used.

        `units` are the alternative spellings in which its one unit was given.
        """
        validated_only = self._site.validated_vitals_only
        if validated_only and shared[2] == "preliminary" and meaning.name not in self.labs:
            into.skip("a vital sign that is not validated")
            return
        if meaning.name == "blood_pressure":
            self._add_pressures(shared, value, units, into)
            return
        variable = self._variables[meaning.name]
        millionths = None
        patient, time, status, recorded_at, id_, sender = shared
        try:
            if status != "retracted":
                millionths = self._millionths(variable, meaning, value, units, into)
        finally:
            if millionths is not None:
                fields = patient, time, variable.name, millionths, status, recorded_at, id_, sender
                into.add(tuple.__new__(Observation, fields))  # The constructor takes twice as long.
            elif status in ("corrected", "retracted"):
                into.add(_retraction(shared, variable.name))

    def _add_pressures(
        self,
        shared: SharedFields,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> None:
        status = shared[2]
        match = _PRESSURES.fullmatch(_squeezed(str(value)))
        if match and match[4]:
            units = (*units, match[4])
        numbers = match.groups()[:3] if match else (None, None, None)
        if match and match[2].isdigit() and int(match[1]) < int(match[2]) and status != "retracted":
            into.reject(Refusal("a blood pressure's systolic value is under its diastolic"))
            numbers = (None, None, None)
        for name, number in zip(PRESSURES, numbers, strict=True):
            try:
                if number and number.isdigit():
                    self.add(shared, Meaning("accepted", name), number, units, into)
                elif status in ("corrected", "retracted"):
                    into.add(_retraction(shared, name))
            except Refusal as refusal:
                into.reject(refusal)
        if not match and status != "retracted":
            if value:
                raise Refusal("a blood pressure is not written as 140/90")
            into.skip("no value")

    def _millionths(
        self,
        variable: Variable,
        meaning: Meaning,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> int | None:
        if value is None or value == "":
            into.skip("no value")
            return None
        if isinstance(value, str) and value.isascii() and value.replace(".", "", 1).isdigit():
            value = float(value)
        elif isinstance(value, str):
            value, units = self._read_text(variable, meaning, value, units, into)
        if value <= _NO_VALUE and value < variable.low:
            into.skip("a stand-in for no value, such as -999")
            return None
        key = meaning, units
        if (conversion := self._conversions.get(key)) is None:
            conversion = _cache_put(self._conversions, key, self._conversion(meaning, units))
        converted = conversion.apply(value)
        if not variable.is_plausible(converted):
            raise Refusal(
                variable.implausible_code(),
                f"{value:g} {units[0][:20] if units else ''}".strip()
                + f" is not from {variable.low:g} to {variable.high:g} {variable.unit}",
            )
        return round(converted * MILLION)

    def _read_text(
        self,
        variable: Variable,
        meaning: Meaning,
        written: str,
        units: tuple[str, ...],
        into: Translation,
    ) -> tuple[float, tuple[str, ...]]:
        """The number in a text such as "<10 mg/L", and `units` with any that the text adds."""
        text = _squeezed(written).replace("\u2212", "-")
        match = _NUMBER.fullmatch(text.replace(",", ".") if self._site.decimal == "," else text)
        unit = (match["unit"] or "").strip() if match else ""
        # Digits after the number, as in "4 1", are no unit.
        if not match or (unit and (unit.isdigit() or not self._find_conversion(meaning, unit))):
            raise Refusal(f"{variable.name} is not a number", written[:40])
        number = float(match["number"])
        units = (*units, unit)
        if match["under"] or match["over"]:
            into.note("assumed", LIMIT)
            has_unit = any(units) or default_unit(variable, meaning.unit, self._site)
            if not has_unit and (only := _unit_of_bound(variable, number, bool(match["over"]))):
                into.note("assumed", "a bound with no unit, read in the only unit that fits it")
                units = (only,)
        return number, units

    def _conversion(self, meaning: Meaning, units: tuple[str, ...]) -> Conversion:
        variable = self._variables[meaning.name]
        if not (written := [unit for unit in units if unit]):
            if not (default := default_unit(variable, meaning.unit, self._site)):
                raise Refusal(f"{variable.name} has no unit: send one, or set [default_units]")
            written = [default]
        conversions = {self._find_conversion(meaning, unit) for unit in written}
        if not (known := list(filter(None, conversions))):
            listed = ", ".join(variable.units)
            raise Refusal(f"unknown unit {written[0][:20]!r} for {variable.name}", f"use {listed}")
        if len(known) > 1:
            raise Refusal(f"the unit's code and its text disagree for {variable.name}")
        return known[0]

    def _find_conversion(self, meaning: Meaning, written: str) -> Conversion | None:
        unit = spelt_unit(written, self._site)
        conversion = self._variables[meaning.name].find_conversion(unit)
        parsed = parse_unit(unit) if meaning.name == "urea" else None
        # A mole of urea is a mole of urea nitrogen, but its mass is greater.
        if conversion and parsed and parsed.kind == "mass":
            return replace(conversion, multiply=conversion.multiply * _UREA_NITROGEN_SHARE)
        return conversion


def _squeezed(text: str) -> str:
    """A value's text with single spaces. One too long to be a number and a unit is emptied."""
    return " ".join(text.split()) if len(text) <= _MAX_VALUE_LENGTH else ""


def _unit_of_bound(variable: Variable, number: float, is_upper: bool) -> str | None:
    """The unit of a bound such as ">15", if in every other unit it is no end of an assay's range.

    The top of that range is well above normal, and its bottom is not above normal.
    """
    if variable.normal is None:
        return None
    highest_normal = variable.normal[1]
    fitting = {
        conversion: unit
        for unit, conversion in variable.conversions.items()
        if variable.is_plausible(value := conversion.apply(number))
        and (value >= 2 * highest_normal if is_upper else value <= highest_normal)
    }
    return next(iter(fitting.values())) if len(fitting) == 1 else None


def _retraction(shared: SharedFields, variable: str) -> Observation:
    """The withdrawal of a value. A correction that cannot be used still says that it was wrong."""
    patient, time, status, recorded_at, id_, sender = shared
    # It is just earlier than a correction, so that the correction wins if a replay can use it.
    at = recorded_at - 1 if recorded_at and status == "corrected" else recorded_at
    return Observation(patient, time, variable, 0, "retracted", at, id_, sender)


def _cache_put(cache: dict[object, Value], key: object, value: Value) -> Value:
    """Cache a value and return it. The cache is bounded, whatever a sender sends."""
    if len(cache) >= _MAX_CACHE_ENTRIES:
        cache.clear()
    if len(repr(key)) < 1000:
        cache[key] = value
    return value
