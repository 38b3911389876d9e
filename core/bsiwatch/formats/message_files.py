"""Files of FHIR resources or HL7 v2 messages, read as the service reads them."""

import gzip
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from bsiwatch.clinical.events import Patient
from bsiwatch.errors import SourceError
from bsiwatch.formats.event_file import InMemorySource
from bsiwatch.formats.fhir.document import Document, is_bundle, parse_json
from bsiwatch.formats.fhir.links import drop_false_links
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.message import is_message, split_messages
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.translation import Refusal, Translation
from bsiwatch.formats.source import ReadOptions, Rejected

_LINES = (".ndjson", ".jsonl", ".ndjson.gz", ".jsonl.gz")


def _content(file: Path, most: int = -1) -> bytes:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as opened:
            return opened.read(most)
    except (OSError, EOFError, zlib.error) as error:
        raise SourceError(f"cannot read {file}: {getattr(error, 'strerror', 0) or error}") from None


def is_fhir(file: Path) -> bool:
    return file.name.lower().endswith((".json", *_LINES)) and (
        b'"resourceType"' in _content(file, 2**20)
    )


def is_hl7(file: Path) -> bool:
    return file.suffix.lower() == ".hl7" or is_message(_content(file, 1024))


class _MessageFiles(InMemorySource):
    def _take(self, translation: Translation, where: Callable[[int], tuple[str, int, str]]) -> None:
        """`where` gives a place's file, its row, and words that find it within the row."""
        self._events += translation.events
        for note in translation.notes:
            if note.kind == "rejected":
                file, row, within = where(note.place)
                self._rejected.append(Rejected(file, row, within + note.in_full()))
                self.skipped[note.reason] += 1
            else:
                (self.assumed if note.kind == "assumed" else self.ignored)[note.in_full()] += 1


class FhirFiles(_MessageFiles):
    """A Bundle stands alone, but references reach across all other files. A row is a resource."""

    kind = "fhir"

    def __init__(self, files: Sequence[Path], reading: ReadOptions) -> None:
        super().__init__(reading)
        self._translator = FhirTranslator(reading.site, reading.catalogue)
        self._tied: dict[Patient, Patient] = {}
        loose = Document()
        origins = list[tuple[str, int, str]]()
        for file in files:
            try:
                if file.name.lower().endswith(_LINES):
                    loose.add_lines(_content(file))
                elif is_bundle(given := parse_json(_content(file))):
                    (bundle := Document()).add(given)
                    self._read(bundle, _rows(file, len(bundle.entries)))
                else:
                    loose.add(given)
            except Refusal as refusal:
                raise SourceError(f"{file}: {refusal.code}. {refusal.detail}") from None
            origins += _rows(file, len(loose.entries) - len(origins))
        self._read(loose, origins)

    def _read(self, document: Document, origins: list[tuple[str, int, str]]) -> None:
        translation = self._translator.translate(document)
        self._tied |= drop_false_links(document, translation, self._tied)
        self._take(translation, origins.__getitem__)


def _rows(file: Path, count: int) -> list[tuple[str, int, str]]:
    return [(file.name, row, "") for row in range(1, count + 1)]


class Hl7Files(_MessageFiles):
    """The order of the files and of their messages is the order of arrival. A row is a message."""

    kind = "hl7v2"

    def __init__(self, files: Sequence[Path], reading: ReadOptions) -> None:
        super().__init__(reading)
        self._translator = Hl7Translator(reading.site, reading.catalogue)
        for file in files:
            if not (messages := list(split_messages(_content(file)))):
                raise SourceError(f"{file} holds no message")
            for row, message in enumerate(messages, 1):
                self._read(message, file.name, row)

    def _read(self, message: bytes, file: str, row: int) -> None:
        _, translation = self._translator.translate(message)
        self._take(translation, lambda place: (file, row, f"segment {place + 1}: "))
