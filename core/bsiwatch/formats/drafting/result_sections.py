"""The sections of a draft that are about results: codes, tests, units, specimens and organisms."""

from collections import Counter
from collections.abc import Iterator

from bsiwatch.clinical.codes import Coding, default_unit
from bsiwatch.clinical.site_map import IGNORE
from bsiwatch.formats.drafting.names import mentions_culture
from bsiwatch.formats.drafting.suggestions import Suggester, Suggestion
from bsiwatch.formats.drafting.survey import CodeUse, Survey, Unit, Values
from bsiwatch.formats.drafting.toml_text import Line, Section, quote
from bsiwatch.formats.messages.translation import MAX_NAME_LENGTH

_MAX_SHOWN = 3
# A larger number with no unit may be a date or an identifier.
_MAX_BARE_NUMBER = 1000


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def code_sections(survey: Survey, suggester: Suggester) -> tuple[Section, Section]:
    """`[codes]` and `[tests]`, with the suggestions first and then the commonest codes."""
    codes: list[Line] = []
    tests: list[Line] = []
    for coding, use in sorted(survey.codes.items(), key=lambda item: (-item[1].count(), item[0])):
        suggestion = suggester.suggest(coding, use)
        target = suggestion.target
        is_test = target is not None and target.name not in survey.catalogue
        if is_test and (coding in survey.table_codes or suggestion.unit):
            suggestion = Suggestion(None, "[tests] is for feeds, and gives no unit", None, True)
        key = _code_key(coding, survey)
        evidence = "; ".join(filter(None, [*_describe_code(use, survey), suggestion.remark]))
        if suggestion.target is not None:
            name = suggestion.target.name
            value = {"variable": name, "unit": suggestion.unit} if suggestion.unit else name
            (tests if is_test else codes).append(Line(key, evidence, value, suggested=True))
        elif coding not in survey.table_codes and _may_be_culture(coding, use):
            # To ignore it could hide an organism.
            tests.append(Line(key, evidence))
        else:
            codes.append(Line(key, evidence, None if suggestion.may_be_needed else IGNORE))
    return (
        Section(
            "codes",
            "Have your laboratory check each suggestion. The codes with no suggestion come last: "
            "give a variable to each one that is needed, and ignore only the rest.",
            sorted(codes, key=lambda line: (not line.suggested, line.value == IGNORE)),
        ),
        Section(
            "tests",
            "The codes with no suggestion may belong to cultures. Map each one that orders a blood "
            "culture or reports its growth, as blood_culture, culture or gram_stain.",
            sorted(tests, key=lambda line: not line.suggested),
        ),
    )


def _code_key(coding: Coding, survey: Survey) -> str:
    """A code's key. A bare code would also claim the same code in any system that has it."""
    system, code = coding
    is_shared = code in survey.codes_with_systems and coding not in survey.table_codes
    return f"{system}|{code}" if system or is_shared else code


def _may_be_culture(coding: Coding, use: CodeUse) -> bool:
    in_culture = any(context.in_culture for context in use.contexts)
    return in_culture or any(map(mentions_culture, (coding[1], *use.names)))


def _describe_code(use: CodeUse, survey: Survey) -> Iterator[str]:
    names = [name for name, _ in use.names.most_common() if name]
    yield " or ".join(quote(survey.patient_words.mask(name)) for name in names[:_MAX_SHOWN])
    if len(names) > _MAX_SHOWN:
        yield counted(len(names) - _MAX_SHOWN, "more name")
    units = sorted(use.units.items(), key=lambda item: -item[1].count)
    yield from (_describe_values(unit, values) for unit, values in units[:_MAX_SHOWN])
    if len(units) > _MAX_SHOWN:
        yield counted(len(units) - _MAX_SHOWN, "more unit")


def _describe_values(unit: Unit, values: Values) -> str:
    """The count, the unit and the median, which is rounded so that it identifies nobody."""
    results = counted(values.count, "result")
    written = f"in {' or '.join(map(quote, unit))}" if unit else "with no unit"
    if (median := values.median()) is None:
        return f"{results} {written}, {'as two pressures' if values.pressures else 'not numbers'}"
    if not unit and median >= _MAX_BARE_NUMBER:
        return f"{results} {written}, typically {_MAX_BARE_NUMBER:,} or more"
    return f"{results} {written}, typically {float(f'{median:.3g}'):g}"


def unit_sections(survey: Survey, suggester: Suggester) -> tuple[Section, Section]:
    """`[units]` and `[default_units]`, for the results whose codes are mapped already."""
    unknown = []
    missing = []
    for (name, unit), values in sorted(survey.variables.items(), key=lambda item: item[0]):
        evidence = _describe_values(unit, values)
        for target in map(suggester.targets.__getitem__, _parts(name)):
            if (variable := target.variable) is None:
                continue
            fitting = suggester.fitting_units(target, values)
            hint = f"; that would be typical in {' or '.join(fitting)}" if fitting else ""
            if unit and suggester.conversion(variable, unit) is None:
                unknown.append(Line(unit[0], f"for {target.name}; {evidence}{hint}"))
            elif not unit and default_unit(variable, None, survey.site) is None:
                fitting = [variable.unit] if values.pressures else fitting
                sure = len(fitting) == 1 and not target.needs_unit
                value = fitting[0] if sure else None
                missing.append(Line(variable.name, evidence + hint, value, suggested=sure))
    return (
        Section(
            "units",
            "These units are not known, so their results are rejected. A value cannot show what a "
            "unit means, and a line here applies to every variable. Add one only for another "
            "spelling of the same unit.",
            unknown,
        ),
        Section(
            "default_units",
            "These results have no unit, so they are rejected. Ask the sender which unit it uses.",
            missing,
        ),
    )


def _parts(name: str) -> tuple[str, ...]:
    return ("sbp", "dbp") if name == "blood_pressure" else (name,)


def specimen_section(survey: Survey) -> Section:
    mask = survey.patient_words.mask
    lines = [
        Line(mask(code) if text else code, counted(count, "use"))
        if text in ("", code)
        else Line(code, f"{quote(mask(text))}; {counted(count, 'use')}")
        for (code, text), count in survey.specimens.most_common()
    ]
    advice = "These specimen types are not known. Map each one to blood, venous or other."
    return Section("specimens", advice, lines)


def organism_section(survey: Survey) -> Section:
    """The culture results that cannot be classified. No class is ever suggested."""
    unclear: Counter[str] = Counter()
    for text, count in survey.unclear_organisms.items():
        unclear[survey.patient_words.mask(text)[:MAX_NAME_LENGTH]] += count
    advice = (
        "These culture results are unclear. Have a microbiologist add each one to a list named "
        "pathogen, contaminant, no_growth or cancelled. Stars hide what may identify a patient."
    )
    lines = [Line(text, counted(count, "result")) for text, count in unclear.most_common()]
    return Section("organisms", advice, lines)


def word_sections(survey: Survey) -> Iterator[Section]:
    """`[sex]` and `[status]`, for the words of tables."""
    meanings = {
        "sex": "female, male or unknown",
        "status": "preliminary, final, corrected, retracted, pending or cancelled",
    }
    for field, choices in meanings.items():
        lines = [
            Line(survey.patient_words.mask(word)[:MAX_NAME_LENGTH], counted(count, "row"))
            for word, count in survey.words[field].most_common()
        ]
        yield Section(field, f"These words are not known. Map each one to {choices}.", lines)
