"""The parts of R4's resources that are read. Everything else in them is left unchecked."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from bsiwatch.clinical.codes import Coding as Pair
from bsiwatch.formats.messages.translation import Refusal

_BOUNDED = Field(max_length=200)
_ShortText = Annotated[str, Field(max_length=1000)]
_IGNORE_EXTRA = ConfigDict(extra="ignore", strict=True)


class Coding(TypedDict, total=False):
    """A code from one code system."""

    system: _ShortText
    code: _ShortText
    display: str


class Concept(TypedDict, total=False):
    """A CodeableConcept: any number of codings, and free text."""

    coding: Annotated[list[Coding], _BOUNDED]
    text: str


class Identifier(TypedDict, total=False):
    """A business identifier, such as a record number."""

    use: str
    type: Concept
    system: _ShortText
    value: _ShortText


class Reference(TypedDict, total=False):
    """A reference to another resource, by URL or by identifier."""

    reference: _ShortText
    identifier: Identifier
    display: str


class Period(TypedDict, total=False):
    """A range of time, either end of which may be missing."""

    start: str
    end: str


class Quantity(TypedDict, total=False):
    """A measured amount and its unit."""

    value: float
    comparator: str
    unit: str
    code: str


class Meta(TypedDict, total=False):
    """A resource's metadata: who sent it, when it last changed, and its labels."""

    tag: Annotated[list[Coding], _BOUNDED]
    security: Annotated[list[Coding], _BOUNDED]
    source: str
    lastUpdated: str


class Component(TypedDict, total=False):
    """A code and its value, in an Observation or one of its components."""

    code: Concept
    valueQuantity: Quantity
    valueInteger: float
    valueString: str
    valueCodeableConcept: Concept
    valueRange: Any
    valueRatio: Any
    valueSampledData: Any
    interpretation: Annotated[list[Concept], _BOUNDED]


class Link(TypedDict, total=False):
    """A Patient's link to another record of the same person."""

    other: Reference
    type: str


class EncounterLocation(TypedDict, total=False):
    """Where the patient was during one period of an Encounter."""

    location: Reference
    status: str
    physicalType: Concept
    period: Period


class Hospitalization(TypedDict, total=False):
    """The discharge details of an Encounter."""

    dischargeDisposition: Concept


class Collection(TypedDict, total=False):
    """When a Specimen was collected."""

    collectedDateTime: str
    collectedPeriod: Period


class Annotation(TypedDict, total=False):
    """A comment on a result."""

    text: str


class _Resource(TypedDict, total=False):
    resourceType: str
    id: str
    meta: Meta
    identifier: Annotated[list[Identifier], _BOUNDED]
    contained: Annotated[list[Any], _BOUNDED]
    modifierExtension: list[Any]


@with_config(_IGNORE_EXTRA)
class Patient(_Resource, total=False):
    """A person's identifiers, demographics and links to other records."""

    gender: str
    birthDate: str
    link: Annotated[list[Link], _BOUNDED]


@with_config(_IGNORE_EXTRA)
class Encounter(_Resource, total=False):
    """A hospital visit, with the locations that it passed through."""

    status: str
    subject: Reference
    period: Period
    location: Annotated[list[EncounterLocation], _BOUNDED]
    hospitalization: Hospitalization


@with_config(_IGNORE_EXTRA)
class Location(_Resource, total=False):
    """A unit, room or bed, which may be part of another."""

    name: str
    physicalType: Concept
    partOf: Reference


@with_config(_IGNORE_EXTRA)
class Specimen(_Resource, total=False):
    """The sample that a lab result or culture came from."""

    type: Concept
    collection: Collection


class _Result(_Resource, Component, total=False):
    status: str
    category: Annotated[list[Concept], _BOUNDED]
    subject: Reference
    effectiveDateTime: str
    effectiveInstant: str
    effectivePeriod: Period
    issued: str


@with_config(_IGNORE_EXTRA)
class Observation(_Result, total=False):
    """A measurement, a culture result, or a panel of other Observations."""

    specimen: Reference
    note: Annotated[list[Annotation], _BOUNDED]
    component: Annotated[list[Component], _BOUNDED]
    hasMember: Annotated[list[Reference], _BOUNDED]


@with_config(_IGNORE_EXTRA)
class DiagnosticReport(_Result, total=False):
    """A laboratory's report, which lists Observations as its results."""

    specimen: Annotated[list[Reference], _BOUNDED]
    result: Annotated[list[Reference], Field(max_length=2000)]
    conclusionCode: Annotated[list[Concept], _BOUNDED]
    conclusion: str


@with_config(_IGNORE_EXTRA)
class ServiceRequest(_Resource, total=False):
    """An order for a test."""

    status: str
    intent: str
    doNotPerform: bool
    code: Concept
    subject: Reference
    occurrenceDateTime: str
    occurrencePeriod: Period
    authoredOn: str
    specimen: Annotated[list[Reference], _BOUNDED]


_VALIDATORS: dict[str, Callable[[object], Any]] = {
    name: TypeAdapter(schema).validator.validate_python
    for name, schema in {
        "Patient": Patient,
        "Encounter": Encounter,
        "Location": Location,
        "Specimen": Specimen,
        "Observation": Observation,
        "DiagnosticReport": DiagnosticReport,
        "ServiceRequest": ServiceRequest,
    }.items()
}
TYPES = tuple(_VALIDATORS)


def check(kind: str, raw: object) -> Any:
    """Validate a resource of one of `TYPES`, and return the parts that are read."""
    try:
        return _VALIDATORS[kind](raw)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        path = ".".join(part for part in fault["loc"] if isinstance(part, str))
        raise Refusal(f"{kind}.{path} is not valid FHIR", fault["msg"]) from None


def pairs(concept: Concept) -> tuple[Pair, ...]:
    """A concept's (system, code) pairs, or else its text as a code."""
    codings = concept.get("coding", [])
    if len(codings) == 1 and "code" in (only := codings[0]):
        return ((only.get("system", ""), only["code"]),)
    coded = [(coding.get("system", ""), coding["code"]) for coding in codings if "code" in coding]
    return tuple(coded) if coded or "text" not in concept else (("", concept["text"][:200]),)


def display_text(concept: Concept) -> str:
    displays = (coding["display"] for coding in concept.get("coding", ()) if "display" in coding)
    return concept.get("text") or next(displays, "")


def has_code(concept: Concept, code: str) -> bool:
    return any(coding.get("code") == code for coding in concept.get("coding", ()))


def is_test_data(meta: Meta) -> bool:
    """Whether a resource has HL7's label for test data."""
    labels = (*meta.get("security", ()), *meta.get("tag", ()))
    return any(coding.get("code") == "HTEST" for coding in labels)
