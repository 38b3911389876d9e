"""From a document of resources to events."""

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.site_map import SiteMap
from bsiwatch.formats.fhir import orders, people, resources
from bsiwatch.formats.fhir.document import Document, Entry
from bsiwatch.formats.fhir.reading import ResourceReader
from bsiwatch.formats.fhir.results import ResultReader
from bsiwatch.formats.messages.directory import Directory
from bsiwatch.formats.messages.growth import GrowthReader
from bsiwatch.formats.messages.measurements import Measurements
from bsiwatch.formats.messages.translation import Refusal, Translation


class FhirTranslator:
    """Translates FHIR documents to events. It keeps no patient data between documents."""

    def __init__(self, site: SiteMap, catalogue: Catalogue) -> None:
        self._site = site
        self._directory = Directory(site)
        self._measurements = Measurements(site, catalogue)
        self._growth = GrowthReader(site)

    def translate(self, document: Document) -> Translation:
        """Translate a document. Bad input never raises: it gets a note with its entry's index."""
        into = Translation(document.entries[0].sender if document.entries else None)
        if not self._site.test_messages:
            _refuse_test_data(document)
        reader = ResourceReader(document, self._site, self._directory, into)
        results = ResultReader(reader, self._measurements, self._growth)
        for into.part_index, entry in enumerate(document.entries):
            self._read(entry, reader, results)
            if entry.resource and "contained" in entry.resource:
                for contained in document.contained(entry).values():
                    if contained.kind in ("Patient", "Observation"):
                        self._read(contained, reader, results)
        return into

    def _read(self, entry: Entry, reader: ResourceReader, results: ResultReader) -> None:
        try:
            if entry.fault is not None:
                reader.into.reject(entry.fault)
            elif entry.kind in ("Observation", "DiagnosticReport"):
                results.read(entry)
            elif entry.kind == "ServiceRequest":
                orders.read_request(reader, self._measurements, entry)
            elif entry.kind == "Patient":
                people.read_patient(reader, entry)
            elif entry.kind == "Encounter":
                people.read_encounter(reader, entry)
            elif entry.resource is None:
                reader.into.note("ignored", f"{entry.kind} resources are not read")
            else:
                reader.into.skip(f"a {entry.kind} is read only by what is sent with it")
        except Refusal as refusal:
            reader.into.reject(refusal)


def _refuse_test_data(document: Document) -> None:
    """Make each resource that is labelled as test data a fault, so that nothing refers to it."""
    for entry in document.entries:
        if entry.resource and (meta := entry.resource.get("meta")) and resources.is_test_data(meta):
            entry.resource = None
            entry.fault = Refusal("it is labelled HTEST: set test_messages to take test data")
