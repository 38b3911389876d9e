"""Files of FHIR resources or HL7 v2 messages, read as the service reads them."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bsiwatch.clinical.events import Observation, Patient
from bsiwatch.errors import SourceError
from bsiwatch.formats.event_file import InMemorySource
from bsiwatch.formats.fhir.document import Document, Entry, is_bundle, parse_json
from bsiwatch.formats.fhir.links import drop_false_links
from bsiwatch.formats.fhir.resources import pairs
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.fields import codings
from bsiwatch.formats.hl7v2.message import Message, is_message, padded, split_messages
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.amendments import amended_patients, match_amendments
from bsiwatch.formats.messages.beds import BedHistory
from bsiwatch.formats.messages.translation import Refusal, Translation, label
from bsiwatch.formats.source import ReadOptions, Rejected

_NDJSON_SUFFIXES = (".ndjson", ".jsonl", ".ndjson.gz", ".jsonl.gz")
_JSON_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
# A line that opens and closes an object, with another object after it, cannot be one JSON value.
_JSON_LINES = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{[^\r\n]*\}[ \t]*+[\r\n]\s*+\{")
# The delimiters tell a header segment from a table whose first column is, say, BHS_ID.
_HL7_HEADER = re.compile(rb"(?:MSH|FHS|BHS)[^\w\s]{3}")
_CODE_FIELDS = {"OBX": 3, "OBR": 4}
_MAX_NAMED_COMPONENTS = 5


class Origin(NamedTuple):
    """Where a resource or a segment is. `prefix` locates it within its row."""

    file: str
    row: int
    prefix: str = ""


def _read_bytes(file: Path, max_bytes: int = -1) -> bytes:
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as opened:
            return opened.read(max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise SourceError(f"cannot read {file}: {getattr(error, 'strerror', 0) or error}") from None


def is_fhir(file: Path) -> bool:
    """Whether a file holds FHIR resources. A text file does if it starts as JSON."""
    named = file.name.lower().endswith((".json", ".json.gz", *_NDJSON_SUFFIXES))
    if not named and file.suffix.lower() not in (".txt", ""):
        return False
    start = _read_bytes(file, 2**20)
    return b'"resourceType"' in start and (named or bool(_JSON_OBJECT.match(start)))


def is_hl7(file: Path) -> bool:
    """Whether a file holds HL7 v2 messages, by its suffix or else by how it starts."""
    if file.suffix.lower() == ".hl7":
        return True
    start = _read_bytes(file, 1024)
    return is_message(start) and bool(_HL7_HEADER.search(start))


def hl7_messages(file: Path) -> list[bytes]:
    """The messages of a file. Raises `SourceError` if it has none."""
    if not (messages := list(split_messages(_read_bytes(file)))):
        raise SourceError(f"{file} holds no message")
    return messages


def fhir_documents(
    files: Sequence[Path], on_fault: Callable[[SourceError], None] | None = None
) -> Iterator[tuple[Document, list[Origin]]]:
    """Each Bundle, and then one document of all other resources, with the origins of its entries.

    A file that cannot be read raises `SourceError`, or is passed over if `on_fault` takes that.
    """
    unbundled = Document()
    origins: list[Origin] = []
    for file in files:
        try:
            if bundle := _read_fhir_file(file, unbundled):
                yield bundle, _origins(file, len(bundle.entries))
        except SourceError as error:
            if on_fault is None:
                raise
            on_fault(error)
        origins += _origins(file, len(unbundled.entries) - len(origins))
    yield unbundled, origins


def _read_fhir_file(file: Path, unbundled: Document) -> Document | None:
    """Return a file's Bundle, or else add its resources to `unbundled`."""
    data = _read_bytes(file)
    try:
        if file.name.lower().endswith(_NDJSON_SUFFIXES) or _JSON_LINES.match(data):
            unbundled.add_lines(data)
        elif is_bundle(parsed := parse_json(data)):
            bundle = Document()
            bundle.add(parsed)
            return bundle
        else:
            unbundled.add(parsed)
    except Refusal as refusal:
        raise SourceError(f"{file}: {refusal.code}. {refusal.detail}") from None
    return None


def _origins(file: Path, count: int) -> list[Origin]:
    return [Origin(file.name, row) for row in range(1, count + 1)]


class _MessageFiles(InMemorySource):
    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._observations: dict[Patient, list[Observation]] = {}

    def _add_translation(
        self,
        translation: Translation,
        locate: Callable[[int], Origin],
        name_code: Callable[[int], str],
    ) -> None:
        """Keep a translation's events and count its notes.

        `locate` and `name_code` take the index of a note's part. A part with no code gives "".
        """
        amended = amended_patients(translation) & self._observations.keys()
        match_amendments(translation, {patient: self._observations[patient] for patient in amended})
        for event in translation.events:
            if isinstance(event, Observation):
                self._observations.setdefault(event.patient, []).append(event)
        self._events += translation.events
        for note in translation.notes:
            if note.kind == "rejected":
                file, row, prefix = locate(note.part_index)
                suffix = f" [code {code}]" if (code := name_code(note.part_index)) else ""
                self._rejected.append(Rejected(file, row, prefix + note.full_text() + suffix))
                self.skipped[note.reason + suffix] += 1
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
        for document, origins in fhir_documents(files):
            self._read(document, origins)

    def _read(self, document: Document, origins: list[Origin]) -> None:
        translation = self._translator.translate(document)
        self._links |= drop_false_links(document, translation, self._links)
        self._add_translation(
            translation, origins.__getitem__, lambda index: _entry_code(document.entries[index])
        )


class Hl7Files(_MessageFiles):
    """Files of HL7 v2 messages, in order of arrival. A rejection's row counts messages."""

    kind = "hl7v2"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        super().__init__(options)
        self._translator = Hl7Translator(options.site, options.catalogue)
        by_bed = any(sender.patient_by_bed for sender in options.site.senders.values())
        self._beds = BedHistory() if by_bed else None
        for file in files:
            for row, message in enumerate(hl7_messages(file), 1):
                self._read(message, file.name, row)

    def _read(self, data: bytes, file: str, row: int) -> None:
        message, translation = self._translator.translate(data)
        if self._beds is not None:
            self._beds.resolve(translation)
        codes = cache(lambda: _segment_codes(message))  # Only a rejection needs them.
        self._add_translation(
            translation,
            lambda index: Origin(file, row, f"segment {index + 1}: "),
            lambda index: codes().get(index, ""),
        )


def _segment_codes(message: Message | None) -> dict[int, str]:
    """The code of each result and order in a message, by its segment's index."""
    if message is None:
        return {}
    try:
        segments = message.segments()
    except Refusal:
        return {}
    return {
        index: _code_name(*codings(message, padded(segment)[_CODE_FIELDS[segment[0]]]))
        for index, segment in enumerate(segments)
        if segment[0] in _CODE_FIELDS
    }


def _entry_code(entry: Entry) -> str:
    """A result's code. A note does not say which component it is about, so those are named too."""
    resource = entry.resource or {}
    code = _code_name(pairs(resource.get("code", {})))
    components = resource.get("component", [])
    names = [_code_name(pairs(part.get("code", {}))) for part in components[:_MAX_NAMED_COMPONENTS]]
    if len(components) > _MAX_NAMED_COMPONENTS:
        names.append("and more")
    return f"{code}, with the components {', '.join(names)}" if names else code


def _code_name(codes: Sequence[tuple[str, str]], text: str = "") -> str:
    """The first of a concept's codes as a site map spells it, or else its text, on one line."""
    return label("|".join(filter(None, codes[0])) if codes else text) or ""
