"""Suggesting what a code means. Its name, its units and its typical values must all agree."""

from collections.abc import Mapping
from typing import NamedTuple

from bsiwatch.clinical.catalogue import Conversion, Variable
from bsiwatch.clinical.codes import Coding, Vocabulary, spelt_unit
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.drafting.names import Target, load_targets, words_of
from bsiwatch.formats.drafting.survey import CodeUse, Unit, Values


class Suggestion(NamedTuple):
    """A code's likely variable or test, with the unit to assume where it sends none.

    With no `target`, `remark` says why. `may_be_needed` then marks a code that is named like a
    variable, and whose units or values alone left a doubt.
    """

    target: Target | None
    remark: str = ""
    unit: str | None = None
    may_be_needed: bool = False


class Suggester:
    """Suggests variables and tests for one site's unmapped codes."""

    def __init__(self, site: SiteMap) -> None:
        self._site = site
        self._standard = Vocabulary(SiteMap())
        self.targets: Mapping[str, Target] = load_targets(site.catalogue())

    def suggest(self, coding: Coding, use: CodeUse) -> Suggestion:
        code = coding[1]
        # A LOINC code is unmapped in a table, or under a system that is spelt in an unknown way.
        standard = self._standard.meaning((("", code),))
        if standard.verdict == "refused":
            return Suggestion(None, f"as a LOINC code, it is {standard.name}")
        if standard.verdict == "accepted" and standard.name in self.targets and not any(use.names):
            candidates = [self.targets[standard.name]]
        else:
            names = {frozenset(words_of(name)) for name in use.names if name}
            names = names or {frozenset(words_of(code))}
            candidates = [
                target
                for target in self.targets.values()
                if all(target.is_named(words) and words <= target.words for words in names)
            ]
        verdicts = [self._check(target, code, use) for target in candidates]
        if len(fitting := [verdict for verdict in verdicts if verdict.target]) == 1:
            return fitting[0]
        if fitting:
            return _doubt("its name fits more than one variable")
        return verdicts[0] if verdicts else Suggestion(None)

    def conversion(self, variable: Variable, unit: Unit) -> Conversion | None:
        """The conversion from the first spelling of a unit that is known for a variable."""
        found = (variable.find_conversion(spelt_unit(spelling, self._site)) for spelling in unit)
        return next(filter(None, found), None)

    @staticmethod
    def fitting_units(target: Target, values: Values) -> list[str]:
        """A unit for each scale on which the median of these values is typical of a variable."""
        median = values.median()
        if target.variable is None or median is None:
            return []
        scales: dict[Conversion, str] = {}
        for unit in target.variable.units:
            scales.setdefault(target.variable.conversion(unit), unit)
        return [unit for scale, unit in scales.items() if _is_typical(target, scale.apply(median))]

    def _check(self, target: Target, code: str, use: CodeUse) -> Suggestion:
        """Accept a target that a code's name points to, unless something else contradicts it."""
        specimens = {context.specimen for context in use.contexts}
        if target.kind == "lab" and "other" in specimens:
            return Suggestion(None, "it is sent on specimens that are not blood")
        if target.kind == "vital" and specimens != {None}:
            return Suggestion(None, "it is sent on a specimen, as with a blood gas")
        if target.name == "paco2" and "venous" in specimens:
            return Suggestion(None, "it is sent on venous specimens")
        if any(map(target.look_alike_word, {code, *(context.text for context in use.contexts)})):
            return Suggestion(None, "its code, panel or site suggests a look-alike")
        if target.variable is not None:
            return self._check_numbers(target, target.variable, use)
        numbers = sum(values.numbers.total() for values in use.units.values())
        pressures = sum(values.pressures for values in use.units.values())
        if numbers or (target.name == "blood_pressure") != bool(pressures):
            return _doubt("its values do not fit its name")
        return Suggestion(target)

    def _check_numbers(self, target: Target, variable: Variable, use: CodeUse) -> Suggestion:
        medians = {
            unit: median
            for unit, values in use.units.items()
            if (median := values.median()) is not None
        }
        if not medians:
            return _doubt("it has no number to check")
        if len(medians) > 1:  # A stray result with no unit says nothing about the code.
            medians.pop((), None)
        assumed = None
        for unit, median in medians.items():
            if unit:
                if (conversion := self.conversion(variable, unit)) is None:
                    return _doubt("its unit is unknown or does not fit its name")
                if not _is_typical(target, conversion.apply(median)):
                    return _doubt("its typical value does not fit its name")
            elif (
                target.needs_unit or len(fitting := self.fitting_units(target, use.units[()])) != 1
            ):
                return _doubt("it has no unit, and its values do not show one")
            else:
                assumed = fitting[0]
        cautions = [target.caution, "check the unit, which it does not send" if assumed else ""]
        return Suggestion(target, "; ".join(filter(None, cautions)), assumed)


def _doubt(remark: str) -> Suggestion:
    return Suggestion(None, remark, may_be_needed=True)


def _is_typical(target: Target, value: float) -> bool:
    return target.typical[0] <= value <= target.typical[1]
