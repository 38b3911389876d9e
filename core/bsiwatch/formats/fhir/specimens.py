"""The Specimen of a result or an order: its type, its id and when it was collected.

Each function takes a lineage: an entry, followed by the panel or report that lists it, and so on.
"""

from bsiwatch.clinical.codes import SpecimenType
from bsiwatch.formats.fhir import resources
from bsiwatch.formats.fhir.document import Entry, literal
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.messages.local_times import MessageTime
from bsiwatch.formats.messages.measurements import Measurements
from bsiwatch.formats.messages.translation import Refusal

_DAY_LENGTH = len("2026-03-02")


def specimen_type(
    reader: ResourceReader, measurements: Measurements, lineage: list[Entry]
) -> SpecimenType | None:
    """The specimen's type, if the document has it."""
    reference, specimen = _find(reader, lineage)
    concept: resources.Concept = specimen.resource.get("type", {}) if specimen else {}
    if codes := resources.pairs(concept):
        return measurements.vocabulary.specimen(codes, resources.display_text(concept))
    if "display" not in reference:
        return None
    described = measurements.vocabulary.specimen((), reference["display"])
    return described._replace(written="") if described.kind else None


def is_blood_culture(
    reader: ResourceReader, measurements: Measurements, lineage: list[Entry], coded_as_blood: bool
) -> bool:
    specimen = specimen_type(reader, measurements, lineage)
    if specimen is None and not coded_as_blood:
        raise Refusal("a culture's Specimen is not in the same Bundle, so it may not be blood")
    return specimen is None or measurements.accepts_culture(specimen, coded_as_blood, reader.into)


def specimen_name(reader: ResourceReader, lineage: list[Entry]) -> str:
    """The specimen's id, which as far as possible is the same alone and in a Bundle."""
    reference, specimen = _find(reader, lineage)
    if specimen and not specimen.container:
        return specimen.id
    if target := literal(reference.get("reference", "")):
        return target[2]
    identifiers = specimen.resource.get("identifier", ()) if specimen else ()
    for id_ in (reference.get("identifier", {}), *identifiers):
        if value := id_.get("value"):
            return str(value)
    return lineage[-1].id


def collected(reader: ResourceReader, lineage: list[Entry], required: bool) -> MessageTime | None:
    """When the specimen was collected. Only a day is refused if a time is `required`."""
    _, specimen = _find(reader, lineage)
    if specimen is None:
        return None
    collection: resources.Collection = specimen.resource.get("collection", {})
    text = collection.get("collectedDateTime") or collection.get("collectedPeriod", {}).get("start")
    if not text or (len(text) <= _DAY_LENGTH and not required):
        return None
    return reader.time(text, lineage[0], "Specimen.collection")


def _find(reader: ResourceReader, lineage: list[Entry]) -> tuple[resources.Reference, Entry | None]:
    """The reference to the only specimen, or an empty one, and the Specimen if it is here."""
    for entry in lineage:
        if given := entry.resource.get("specimen"):
            references = given if isinstance(given, list) else [given]
            if len(references) > 1:
                break
            return references[0], reader.document.resolve(references[0], entry, "Specimen")
    return {}, None
