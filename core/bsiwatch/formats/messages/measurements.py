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
_UREA_NITROGEN = 0.4665  # the share of urea's mass that is nitrogen
_NO_VALUE = -99  # monitors send -999 or -99.9 when they have none
_NUMBER = re.compile(r"\s*([<>]=?)?\s*([-+]?(?:\d{1,12}(?:\.\d{0,20})?|\.\d{1,20}))\s*", re.ASCII)
_PRESSURES = re.compile(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*(?:\(\s*(\d{1,3})\s*\)\s*)?", re.ASCII)


# What a measurement's values share: the patient, time, status, `recorded_at`, id and sender.
Result: TypeAlias = tuple[Patient, int, Status, int | None, str, str | None]
_MAX_REMEMBERED = 4096


class Measurements:
    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._site = site
        self.vocabulary = Vocabulary(site)
        self._variables = {each.name: each for each in catalogue} | {"urea": catalogue["bun"]}
        self.labs = {name for name, each in self._variables.items() if each.kind == "lab"}
        # A feed repeats the same few codes and units.
        self._meanings: dict[object, Meaning] = {}
        self._conversions: dict[object, Conversion] = {}

    def meaning(self, codings: tuple[Coding, ...], vital_sign: bool = False) -> Meaning:
        key = codings, vital_sign
        return self._meanings.get(key) or _keep(self._meanings, key, self.vocabulary.meaning(*key))

    @staticmethod
    def pass_over(meaning: Meaning, into: Translation) -> None:
        """Note why a code that is not accepted gives no event."""
        if meaning.verdict == "conflict":
            raise Refusal(f"its codes disagree: they mean {meaning.name}")
        into.note("unmapped" if meaning.verdict == "unmapped" else "ignored", meaning.name)

    @staticmethod
    def suits(name: str, specimen: SpecimenKind | None, type_: str, into: Translation) -> bool:
        """Whether a lab test counts on a specimen of this kind. None is a type that is unknown."""
        if specimen is None:
            raise Refusal(f"the specimen type {type_[:40]!r} is not known: add it to [specimens]")
        if specimen == "other" or (specimen == "venous" and name == "paco2"):
            into.note("ignored", "not measured in blood" if specimen == "other" else "venous pCO2")
            return False
        return True

    def add(
        self,
        result: Result,
        meaning: Meaning,
        value: float | str | None,
        units: tuple[str, ...],
        into: Translation,
    ) -> None:
        """`units` are the ways in which the one unit was given. Raises `Refusal`."""
        if meaning.name == "blood_pressure":
            self._add_pressures(result, value, units, into)
            return
        variable = self._variables[meaning.name]
        millionths = None
        patient, time, status, recorded_at, id_, sender = result
        try:
            if status != "retracted":
                millionths = self._millionths(variable, meaning, value, units, into)
        finally:
            if millionths is not None:
                fields = patient, time, variable.name, millionths, status, recorded_at, id_, sender
                into.add(tuple.__new__(Observation, fields))  # twice as fast as the constructor
            elif status in ("corrected", "retracted"):
                # A correction that cannot be used still says that the value before it was wrong.
                # This is just earlier, so that the correction wins if it is usable when replayed.
                at = recorded_at - 1 if recorded_at and status == "corrected" else recorded_at
                into.add(Observation(patient, time, variable.name, 0, "retracted", at, id_, sender))

    def _add_pressures(
        self, result: Result, value: float | str | None, units: tuple[str, ...], into: Translation
    ) -> None:
        withdrawn = result[2] == "retracted"
        found = _PRESSURES.fullmatch(str(value))
        if not found and not withdrawn:
            if value:
                raise Refusal("a blood pressure is not written as 140/90")
            into.note("ignored", "no value")
            return
        numbers = found.groups() if found else (None, None, None)
        for name, number in zip(("sbp", "dbp", "map"), numbers, strict=True):
            if number or withdrawn:
                self.add(result, Meaning("accepted", name), number, units, into)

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
            if not (found := _NUMBER.fullmatch(text)):
                raise Refusal(f"{variable.name} is not a number", value[:40])
            if found[1]:
                into.note("assumed", LIMIT)
            value = float(found[2])
        if value <= _NO_VALUE and value < variable.low:
            into.note("ignored", "a stand-in for no value, such as -999")
            return None
        if (conversion := self._conversions.get(key := (meaning, units))) is None:
            conversion = _keep(self._conversions, key, self._conversion(meaning, units))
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
        found = {variable.conversions[unit] for unit in spellings if unit in variable.conversions}
        if not found:
            known = ", ".join(variable.units)
            raise Refusal(f"unknown unit {written[0][:20]!r} for {variable.name}", f"use {known}")
        if len(found) > 1:
            raise Refusal(f"the unit's code and its text disagree for {variable.name}")
        (conversion,) = found
        # A mole of urea is a mole of urea nitrogen, but its mass is greater.
        by_mass = meaning.name == "urea" and conversion == Conversion()
        return Conversion(_UREA_NITROGEN) if by_mass else conversion


def _keep(memory: dict[object, Value], key: object, value: Value) -> Value:
    """Remember a value, within bounds that no sender can push."""
    if len(memory) >= _MAX_REMEMBERED:
        memory.clear()
    if len(repr(key)) < 1000:
        memory[key] = value
    return value
