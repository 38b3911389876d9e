"""From a coded result, with its value and unit as they were written, to an observation."""

import re
from typing import TypeAlias

from bsiwatch.clinical.catalogue import MILLION, Catalogue, Conversion, Variable
from bsiwatch.clinical.codes import Coding, Meaning, Value, Vocabulary, coded_unit
from bsiwatch.clinical.events import Observation, Patient
from bsiwatch.clinical.schema import Status
from bsiwatch.clinical.site_map import SiteMap, SpecimenKind
from bsiwatch.formats.messages.translation import Refusal, Translation

CULTURE_TESTS = frozenset(("blood_culture", "culture", "gram_stain"))
LIMIT = "a value such as <0.5 or >150, taken as that number"
_UREA_NITROGEN_SHARE = 0.4665  # This is the share of urea's mass that is nitrogen.
_NO_VALUE = -99  # Monitors send -999 or -99.9 when they have no value.
_NUMBER = re.compile(r"\s*([<>]=?)?\s*([-+]?(?:\d{1,12}(?:\.\d{0,20})?|\.\d{1,20}))\s*", re.ASCII)
_PRESSURES = re.compile(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*(?:\(\s*(\d{1,3})\s*\)\s*)?", re.ASCII)


# A measurement's values share their patient, time, status, `recorded_at`, id and sender.
SharedFields: TypeAlias = tuple[Patient, int, Status, int | None, str, str | None]
_MAX_CACHE_ENTRIES = 4096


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
        into.note("unmapped" if meaning.verdict == "unmapped" else "ignored", meaning.name)

    @staticmethod
    def accepts_specimen(
        name: str, specimen: SpecimenKind | None, type_: str, into: Translation
    ) -> bool:
        """Whether a lab test counts on a specimen of this kind. None is a type that is unknown."""
        if specimen is None:
            raise Refusal(f"the specimen type {type_[:40]!r} is not known: add it to [specimens]")
        if specimen == "other" or (specimen == "venous" and name == "paco2"):
            into.note("ignored", "not measured in blood" if specimen == "other" else "venous pCO2")
            return False
        return True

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
                # A correction that cannot be used still says that the value before it was wrong.
                # The retraction is just earlier, so the correction wins if a replay can use it.
                at = recorded_at - 1 if recorded_at and status == "corrected" else recorded_at
                into.add(Observation(patient, time, variable.name, 0, "retracted", at, id_, sender))

    def _add_pressures(
        self,
        shared: SharedFields,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> None:
        withdrawn = shared[2] == "retracted"
        match = _PRESSURES.fullmatch(str(value))
        if not match and not withdrawn:
            if value:
                raise Refusal("a blood pressure is not written as 140/90")
            into.note("ignored", "no value")
            return
        numbers = match.groups() if match else (None, None, None)
        for name, number in zip(("sbp", "dbp", "map"), numbers, strict=True):
            if number or withdrawn:
                self.add(shared, Meaning("accepted", name), number, units, into)

    def _millionths(
        self,
        variable: Variable,
        meaning: Meaning,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> int | None:
        if value is None or value == "":
            into.note("ignored", "no value")
            return None
        if isinstance(value, str) and value.isascii() and value.replace(".", "", 1).isdigit():
            value = float(value)
        elif isinstance(value, str):
            text = value.replace(",", ".") if self._site.decimal == "," else value
            if not (match := _NUMBER.fullmatch(text)):
                raise Refusal(f"{variable.name} is not a number", value[:40])
            if match[1]:
                into.note("assumed", LIMIT)
            value = float(match[2])
        if value <= _NO_VALUE and value < variable.low:
            into.note("ignored", "a stand-in for no value, such as -999")
            return None
        key = meaning, units
        if (conversion := self._conversions.get(key)) is None:
            conversion = _cache_put(self._conversions, key, self._conversion(meaning, units))
        converted = conversion.apply(value)
        if not variable.low <= converted <= variable.high:
            raise Refusal(
                variable.implausible_code(),
                f"{value:g} {units[0][:20] if units else ''}".strip()
                + f" is not from {variable.low:g} to {variable.high:g} {variable.unit}",
            )
        return round(converted * MILLION)

    def _conversion(self, meaning: Meaning, units: tuple[str, ...]) -> Conversion:
        variable = self._variables[meaning.name]
        default = meaning.unit or self._site.default_units.get(variable.name)
        if not (written := [unit for unit in units if unit]):
            if default is None and variable.unit not in ("1", "[pH]"):
                raise Refusal(f"{variable.name} has no unit: send one, or set [default_units]")
            written = [default or variable.unit]
        spellings = (self._site.units.get(unit) or coded_unit(unit) for unit in written)
        conversions = {
            variable.conversions[unit] for unit in spellings if unit in variable.conversions
        }
        if not conversions:
            known = ", ".join(variable.units)
            raise Refusal(f"unknown unit {written[0][:20]!r} for {variable.name}", f"use {known}")
        if len(conversions) > 1:
            raise Refusal(f"the unit's code and its text disagree for {variable.name}")
        (conversion,) = conversions
        # A mole of urea is a mole of urea nitrogen, but its mass is greater.
        by_mass = meaning.name == "urea" and conversion == Conversion()
        return Conversion(_UREA_NITROGEN_SHARE) if by_mass else conversion


def _cache_put(cache: dict[object, Value], key: object, value: Value) -> Value:
    """Cache a value and return it. The cache is bounded, whatever a sender sends."""
    if len(cache) >= _MAX_CACHE_ENTRIES:
        cache.clear()
    if len(repr(key)) < 1000:
        cache[key] = value
    return value
