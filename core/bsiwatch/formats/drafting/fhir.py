"""Surveying FHIR resources."""

from collections.abc import Iterator
from typing import Any

from bsiwatch.formats.drafting.names import mentions_culture
from bsiwatch.formats.drafting.survey import Context, Place, Survey
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Document, Entry, conditional_identifier, literal
from bsiwatch.formats.fhir.reading import identifiers_of
from bsiwatch.formats.fhir.resources import display_text, has_code, pairs
from bsiwatch.formats.messages.measurements import CULTURE_TESTS
from bsiwatch.formats.messages.translation import MAX_NAME_LENGTH

_MAX_LOCATION_DEPTH = 4  # A bed can be in a room, in a unit.
_MAX_JSON_DEPTH = 8
_MAX_CONTEXT_LENGTH = 300
_PERSONAL_KEYS = {"name", "contact", "address", "text", "family", "given", "line"}


def survey_document(document: Document, survey: Survey) -> None:
    """Add a document's resources to a survey. One that cannot be read is counted as a fault."""
    entries = []
    for entry in document.entries:
        survey.records["FHIR resource"] += 1
        if entry.fault is not None:
            survey.faults[entry.fault.code] += 1
        elif entry.resource is not None:
            survey.add_times(entry.sender, _times(entry.resource))
            contained = document.contained(entry).values()
            entries += [entry, *(inner for inner in contained if inner.resource is not None)]
    parents = {
        member: entry
        for entry in entries
        for reference in entry.resource.get("result") or entry.resource.get("hasMember", ())
        if (member := document.resolve(reference, entry, "Observation"))
    }
    for entry in entries:
        _survey_person(entry, survey)
        if entry.kind == "Encounter":
            for location in entry.resource.get("location", ()):
                if place := _place(document, entry, location):
                    survey.places[place] += 1
        elif entry.kind in ("Observation", "DiagnosticReport"):
            _survey_result(document, entry, parents.get(entry), survey)


def _times(resource: Any) -> Iterator[str]:
    collection = resource.get("collection", {})
    yield from (
        resource.get(key, "") for key in ("effectiveDateTime", "effectiveInstant", "issued")
    )
    yield collection.get("collectedDateTime", "")
    for holder in (resource, collection, *resource.get("location", ())):
        for key in ("period", "effectivePeriod", "collectedPeriod"):
            yield from holder.get(key, {}).values()


def _survey_person(entry: Entry, survey: Survey) -> None:
    resource = entry.resource
    if entry.kind == "Patient":
        numbers = resource.get("identifier", [])
        personal = [entry.raw.get(key) for key in ("name", "contact", "address")]
        words = " ".join(_texts(personal, _PERSONAL_KEYS))
        logical_id = entry.id
    else:
        subject = resource.get("subject", {})
        reference = subject.get("reference", "")
        number = subject.get("identifier") or conditional_identifier(reference)
        numbers = [number] if number else []
        target = literal(reference)
        words = subject.get("display", "")
        logical_id = target[2] if target else ""
    survey.patient_words.add_words(words)
    survey.patient_words.add_number(logical_id)
    if numbers:
        survey.add_identifiers(identifiers_of(numbers), entry.sender)


def _texts(value: object, keys: set[str], depth: int = _MAX_JSON_DEPTH) -> Iterator[str]:
    """The strings in unchecked JSON, following only these keys."""
    if isinstance(value, str):
        yield value[:_MAX_CONTEXT_LENGTH]
    elif depth and isinstance(value, dict | list):
        inner = [value.get(key) for key in sorted(keys)] if isinstance(value, dict) else value
        for item in inner:
            yield from _texts(item, keys, depth - 1)


def _place(document: Document, entry: Entry, location: resources.EncounterLocation) -> Place | None:
    """An Encounter's location, with the names of its unit before those of its bed or room."""
    reference: resources.Reference | None = location.get("location")
    kind = location.get("physicalType")
    units: list[str] = []
    beds: list[str] = []
    prose: set[str] = set()
    for _ in range(_MAX_LOCATION_DEPTH):
        if not reference:
            break
        resolved = document.resolve(reference, entry, "Location")
        resource: resources.Location = resolved.resource if resolved else {}
        text = reference.get("reference", "")
        target = literal(text)
        numbers = [
            reference.get("identifier") or conditional_identifier(text) or {},
            *resource.get("identifier", [])[:5],
        ]
        names = [resource.get("name"), reference.get("display")]
        prose.update(name[:MAX_NAME_LENGTH] for name in names if name)
        names += [*(number.get("value") for number in numbers), text, target and target[2]]
        kind = kind or resource.get("physicalType", {})
        is_bed = has_code(kind, "bd") or has_code(kind, "ro")
        (beds if is_bed else units).extend(name[:MAX_NAME_LENGTH] for name in names if name)
        reference = resource.get("partOf")
        kind = None
    return Place(tuple(dict.fromkeys(units + beds)), frozenset(prose)) if units or beds else None


def _words(*concepts: object) -> str:
    """All that some concepts say, as the context of a result."""
    keys = {"text", "coding", "display"}
    texts = (" ".join(_texts(concept, keys))[:_MAX_CONTEXT_LENGTH] for concept in concepts)
    return " ".join(texts)


def _context(document: Document, entry: Entry, parent: Entry | None, survey: Survey) -> Context:
    specimen = None
    holder = entry if "specimen" in entry.resource or parent is None else parent
    given = holder.resource.get("specimen", [])
    for reference in given[:1] if isinstance(given, list) else [given]:
        if resolved := document.resolve(reference, holder, "Specimen"):
            concept = resolved.resource.get("type", {})
            specimen = survey.add_specimen(pairs(concept), display_text(concept))
        else:
            display = reference.get("display", "")
            specimen = survey.measurements.vocabulary.specimen((), display).kind
    panel: resources.Concept = parent.resource.get("code", {}) if parent else {}
    text = _words(panel, entry.resource.get("code"), entry.raw.get("bodySite"))
    tests = {
        survey.measurements.meaning(pairs(concept)).name
        for concept in (panel, entry.resource.get("code", {}))
    }
    # A test whose name does not say culture may still list its growth as its members.
    is_member = parent is not None and parent.kind == "Observation"
    may_be_growth = is_member and "valueQuantity" not in entry.resource
    in_culture = bool(tests & CULTURE_TESTS) or mentions_culture(text) or may_be_growth
    return Context(text, specimen, in_culture)


def _survey_result(document: Document, entry: Entry, parent: Entry | None, survey: Survey) -> None:
    resource = entry.resource
    concept = resource.get("code", {})
    meaning_of = survey.measurements.meaning
    if (
        parent is not None
        and parent.kind == "Observation"
        and meaning_of(pairs(parent.resource.get("code", {}))).name in CULTURE_TESTS
    ):
        return  # It is an isolate, which is read with its culture and needs no code.
    context = _context(document, entry, parent, survey)
    is_panel = entry.kind == "DiagnosticReport" or resource.keys() & {"component", "hasMember"}
    if is_panel and not any(key.startswith("value") for key in resource):
        survey.add_order(pairs(concept), display_text(concept), context)
    else:
        _survey_value(resource, context, survey)
    if meaning_of(pairs(concept), True).verdict != "refused":
        for component in resource.get("component", ()):
            text = f"{context.text} {_words(component.get('code'))}"
            _survey_value(component, context._replace(text=text), survey)


def _survey_value(holder: resources.Component, context: Context, survey: Survey) -> None:
    concept = holder.get("code", {})
    quantity = holder.get("valueQuantity", {})
    value = quantity.get("value", holder.get("valueInteger", holder.get("valueString")))
    unit = [quantity.get("code", ""), quantity.get("unit", "")]
    meaning = survey.measurements.meaning(pairs(concept), True)
    if meaning.verdict == "accepted" and isinstance(value, str) and "valueQuantity" not in holder:
        # Text such as "140/90 mmHg" carries its own unit, so only a bare number lacks one.
        value = None if any(map(str.isalpha, value)) else value
    survey.add_result(pairs(concept), meaning, display_text(concept), value, unit, context)
