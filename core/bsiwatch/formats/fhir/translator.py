"""From a document of resources to events."""

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.fhir import people
from bsiwatch.formats.fhir.document import Document, Entry
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.fhir.results import Results
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.growth import GrowthReader
from bsiwatch.formats.messages.measurements import Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation


class FhirTranslator:
    """Remembers nothing of a patient from one document to the next."""

    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._site = site
        self._directory = Directory(site)
        self._measurements = Measurements(site, catalogue)
        self._growth = GrowthReader(site)

    def translate(self, document: Document) -> Translation:
        """Never raises for bad input. Places are the positions of the document's entries."""
        into = Translation(document.entries[0].sender if document.entries else None)
        reading = ResourceReader(document, self._site, self._directory, into)
        results = Results(reading, self._measurements, self._growth)
        for into.place, entry in enumerate(document.entries):
            _read(entry, reading, results)
            if entry.resource and "contained" in entry.resource:
                for inner in document.contained(entry).values():
                    if inner.kind in ("Patient", "Observation"):
                        _read(inner, reading, results)
        return into


def _read(entry: Entry, reading: ResourceReader, results: Results) -> None:
    try:
        if entry.fault is not None:
            reading.into.reject(entry.fault)
        elif entry.kind in ("Observation", "DiagnosticReport"):
            results.read(entry)
        elif entry.kind == "Patient":
            people.read_patient(reading, entry)
        elif entry.kind == "Encounter":
            people.read_encounter(reading, entry)
        elif entry.resource is None:
            reading.into.note("ignored", f"{entry.kind} resources are not read")
        else:
            reading.into.note("ignored", f"a {entry.kind} is read only by what is sent with it")
    except Refusal as refusal:
        reading.into.reject(refusal)
