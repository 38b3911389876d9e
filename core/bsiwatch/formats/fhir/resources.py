"""The parts of R4's resources that are read. Everything else in them is left unchecked."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from bsiwatch.clinical.codes import Coding as Pair
from bsiwatch.formats.messages.translation import Refusal

_FEW = Field(max_length=200)
_Short = Annotated[str, Field(max_length=1000)]
_LOOSE = ConfigDict(extra="ignore", strict=True)


class Coding(TypedDict, total=False):
    system: _Short
    code: _Short
    display: str


class Concept(TypedDict, total=False):
    coding: Annotated[list[Coding], _FEW]
    text: str


class Identifier(TypedDict, total=False):
    use: str
    type: Concept
    system: _Short
    value: _Short


class Reference(TypedDict, total=False):
    reference: _Short
    identifier: Identifier
    display: str


class Period(TypedDict, total=False):
    start: str
    end: str


class Quantity(TypedDict, total=False):
    value: float
    comparator: str
    unit: str
    code: str


class Meta(TypedDict, total=False):
    source: str
    lastUpdated: str


class Component(TypedDict, total=False):
    code: Concept
    valueQuantity: Quantity
    valueInteger: float
    valueString: str
    valueCodeableConcept: Concept
    valueRange: Any
    valueRatio: Any
    valueSampledData: Any


class Link(TypedDict, total=False):
    other: Reference
    type: str


class Whereabouts(TypedDict, total=False):
    location: Reference
    status: str
    physicalType: Concept
    period: Period


class Hospitalization(TypedDict, total=False):
    dischargeDisposition: Concept


class Collection(TypedDict, total=False):
    collectedDateTime: str
    collectedPeriod: Period


class _Resource(TypedDict, total=False):
    resourceType: str
    id: str
    meta: Meta
    identifier: Annotated[list[Identifier], _FEW]
    contained: Annotated[list[Any], _FEW]
    modifierExtension: list[Any]


@with_config(_LOOSE)
class Patient(_Resource, total=False):
    gender: str
    birthDate: str
    link: Annotated[list[Link], _FEW]


@with_config(_LOOSE)
class Encounter(_Resource, total=False):
    status: str
    subject: Reference
    period: Period
    location: Annotated[list[Whereabouts], _FEW]
    hospitalization: Hospitalization


@with_config(_LOOSE)
class Location(_Resource, total=False):
    name: str
    physicalType: Concept
    partOf: Reference


@with_config(_LOOSE)
class Specimen(_Resource, total=False):
    type: Concept
    collection: Collection


class _Result(_Resource, Component, total=False):
    status: str
    category: Annotated[list[Concept], _FEW]
    subject: Reference
    effectiveDateTime: str
    effectiveInstant: str
    effectivePeriod: Period
    issued: str


@with_config(_LOOSE)
class Observation(_Result, total=False):
    specimen: Reference
    component: Annotated[list[Component], _FEW]
    hasMember: Annotated[list[Reference], _FEW]


@with_config(_LOOSE)
class DiagnosticReport(_Result, total=False):
    specimen: Annotated[list[Reference], _FEW]
    result: Annotated[list[Reference], Field(max_length=2000)]
    conclusionCode: Annotated[list[Concept], _FEW]
    conclusion: str


_CHECKS: dict[str, Callable[[object], Any]] = {
    name: TypeAdapter(schema).validator.validate_python
    for name, schema in {
        "Patient": Patient,
        "Encounter": Encounter,
        "Location": Location,
        "Specimen": Specimen,
        "Observation": Observation,
        "DiagnosticReport": DiagnosticReport,
    }.items()
}
TYPES = tuple(_CHECKS)


def check(kind: str, given: object) -> Any:
    """The parts that are read of a resource of one of `TYPES`."""
    try:
        return _CHECKS[kind](given)
    except ValidationError as error:
        fault = error.errors(include_url=False, include_input=False)[0]
        path = ".".join(part for part in fault["loc"] if isinstance(part, str))
        raise Refusal(f"{kind}.{path} is not valid FHIR", fault["msg"]) from None


def pairs(concept: Concept) -> tuple[Pair, ...]:
    """Its codings, or else its text as a code."""
    if len(codings := concept.get("coding", [])) == 1 and "code" in (only := codings[0]):
        return ((only.get("system", ""), only["code"]),)
    found = [(c.get("system", ""), c["code"]) for c in codings if "code" in c]
    return tuple(found) if found or "text" not in concept else (("", concept["text"][:200]),)


def words(concept: Concept) -> str:
    shown = (each["display"] for each in concept.get("coding", ()) if "display" in each)
    return concept.get("text") or next(shown, "")


def has_code(concept: Concept, code: str) -> bool:
    return any(each.get("code") == code for each in concept.get("coding", ()))
