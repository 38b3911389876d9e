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

_NDJSON_SUFFIXES = (".ndjson", ".jsonl", ".ndjson.gz", ".jsonl.gz")


def _read_bytes(file: Path, max_bytes: int = -1) -> bytes:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as opened:
            return opened.read(max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise SourceError(f"cannot read {file}: {getattr(error, 'strerror', 0) or error}") from None


def is_fhir(file: Path) -> bool:
    return file.name.lower().endswith((".json", *_NDJSON_SUFFIXES)) and (
        b'"resourceType"' in _read_bytes(file, 2**20)
    )


def is_hl7(file: Path) -> bool:
    return file.suffix.lower() == ".hl7" or is_message(_read_bytes(file, 1024))


class _MessageFiles(InMemorySource):
    def _add_translation(
        self, translation: Translation, locate: Callable[[int], tuple[str, int, str]]
    ) -> None:
        """Keep a translation's events and count its notes.

        `locate` maps a note's index to its file, its row, and a prefix that locates it in the row.
        """
        self._events += translation.events
        for note in translation.notes:
            if note.kind == "rejected":
                file, row, prefix = locate(note.part_index)
                self._rejected.append(Rejected(file, row, prefix + note.full_text()))
                self.skipped[note.reason] += 1
            else:
                (self.assumed if note.kind == "assumed" else self.ignored)[note.full_text()] += 1


class FhirFiles(_MessageFiles):
    """Files of FHIR resources in JSON or NDJSON. A rejection's row counts resources.

    A Bundle stands alone, but references reach across all other files.
    """

    kind = "fhir"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(options)
        self._translator = FhirTranslator(options.site, options.catalogue)
        self._links: dict[Patient, Patient] = {}
        unbundled = Document()
        origins = list[tuple[str, int, str]]()
        for file in files:
            try:
                if file.name.lower().endswith(_NDJSON_SUFFIXES):
                    unbundled.add_lines(_read_bytes(file))
                elif is_bundle(parsed := parse_json(_read_bytes(file))):
                    bundle = Document()
                    bundle.add(parsed)
                    self._read(bundle, _origins(file, len(bundle.entries)))
                else:
                    unbundled.add(parsed)
            except Refusal as refusal:
                raise SourceError(f"{file}: {refusal.code}. {refusal.detail}") from None
            origins += _origins(file, len(unbundled.entries) - len(origins))
        self._read(unbundled, origins)

    def _read(self, document: Document, origins: list[tuple[str, int, str]]) -> None:
        translation = self._translator.translate(document)
        self._links |= drop_false_links(document, translation, self._links)
        self._add_translation(translation, origins.__getitem__)


def _origins(file: Path, count: int) -> list[tuple[str, int, str]]:
    return [(file.name, row, "") for row in range(1, count + 1)]


class Hl7Files(_MessageFiles):
    """Files of HL7 v2 messages, in order of arrival. A rejection's row counts messages."""

    kind = "hl7v2"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(options)
        self._translator = Hl7Translator(options.site, options.catalogue)
        for file in files:
            if not (messages := list(split_messages(_read_bytes(file)))):
                raise SourceError(f"{file} holds no message")
            for row, message in enumerate(messages, 1):
                self._read(message, file.name, row)

    def _read(self, message: bytes, file: str, row: int) -> None:
        _, translation = self._translator.translate(message)
        self._add_translation(translation, lambda index: (file, row, f"segment {index + 1}: "))
