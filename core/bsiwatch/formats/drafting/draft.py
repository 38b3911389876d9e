"""From a sample to the text of a draft site map."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from bsiwatch.clinical.events import Culture
from bsiwatch.clinical.site_map import SiteMap, TableName, read_site_map
from bsiwatch.errors import SourceError
from bsiwatch.formats import layouts, message_files
from bsiwatch.formats.drafting import feed_sections, result_sections
from bsiwatch.formats.drafting.fhir import survey_document
from bsiwatch.formats.drafting.hl7v2 import survey_message
from bsiwatch.formats.drafting.suggestions import Suggester
from bsiwatch.formats.drafting.survey import Survey
from bsiwatch.formats.drafting.tables import survey_table
from bsiwatch.formats.drafting.toml_text import Section, notes, quote, render
from bsiwatch.formats.fhir.translator import FhirTranslator
from bsiwatch.formats.hl7v2.translator import Hl7Translator
from bsiwatch.formats.messages.translation import Translation
from bsiwatch.formats.tables.files import stem

_INTRODUCTION = (
    "A line that starts with one hash sign is a suggestion: check it, and remove that sign to "
    "confirm it. A line that starts with two is a note, or something with no suggestion, which is "
    "yours to decide. Run bsiwatch map again with this file as --site-map to see what is left."
)


class Draft(NamedTuple):
    """A draft's text and sections, and a summary of what it was drafted from.

    `unread` says which files were passed over. A file's name may identify a patient, so the text
    only counts them.
    """

    text: str
    sections: list[Section]
    summary: str
    unread: list[str]


class _Sample(NamedTuple):
    """The files of a sample, by format."""

    hl7: list[Path]
    fhir: list[Path]
    tables: dict[TableName, Path]


def draft_site_map(
    source: Path, site_map: Path | None = None, timezone: str | None = None
) -> Draft:
    """Draft a site map that keeps the settings of `site_map`, and lists what they leave open.

    A file that cannot be read is passed over. Raises `SourceError` if nothing can be read.
    """
    site = read_site_map(site_map, timezone)
    survey = Survey(site)
    faults: list[SourceError] = []
    sample = _find_sample(source, site, faults.append)
    _survey(sample, survey, faults.append)
    if not (survey.senders or survey.records["table row"]):
        causes = [*map(str, faults), *survey.faults, f"{source} is empty"]
        raise SourceError(f"found no HL7 v2, FHIR or site table to draft from: {causes[0]}")
    suggester = Suggester(site)
    codes, tests = result_sections.code_sections(survey, suggester)
    _survey_organisms(sample, survey, tests)
    sections = [
        feed_sections.top_section(survey),
        codes,
        tests,
        *result_sections.unit_sections(survey, suggester),
        result_sections.specimen_section(survey),
        result_sections.organism_section(survey),
        *result_sections.word_sections(survey),
        feed_sections.icu_section(survey),
        feed_sections.authority_section(survey),
        feed_sections.sender_section(survey, only_needy=site_map is not None),
    ]
    summary = " and ".join(result_sections.counted(n, noun) for noun, n in survey.records.items())
    lines = notes(f"A draft site map, from {summary}. {_INTRODUCTION}")
    if site_map is not None:
        lines += notes(
            "It has the settings of the site map that it started from, without its comments."
        )
    if faults:
        lines += notes(f"Not read: {result_sections.counted(len(faults), 'file')}.")
    lines += [f"## Not read ({n:,}): {quote(reason)}" for reason, n in survey.faults.most_common()]
    lines += render(_settings(site_map, timezone), sections)
    unread = [*map(str, faults), *(f"{reason} ({n:,})" for reason, n in survey.faults.items())]
    return Draft("\n".join(lines) + "\n", sections, summary, unread)


def _settings(site_map: Path | None, timezone: str | None) -> Mapping[str, Any]:
    """The settings that a person has given, as they wrote them."""
    settings = tomllib.loads(site_map.read_text("utf-8-sig")) if site_map else {}
    if isinstance(icus := settings.get("icus"), list):  # Only a table can be added to.
        settings["icus"] = {icu: icu for icu in icus}
    return settings | ({"timezone": timezone} if timezone else {})


def _find_sample(source: Path, site: SiteMap, on_fault: Callable[[SourceError], None]) -> _Sample:
    if not source.exists():
        raise SourceError(f"{source} does not exist")
    sample = _Sample([], [], layouts.find_site_tables(source) if source.is_dir() else {})
    for file in layouts.visible_files(source) if source.is_dir() else [source]:
        try:
            if file in sample.tables.values() or file.suffix == ".toml":
                continue
            if message_files.is_fhir(file):
                sample.fhir.append(file)
            elif message_files.is_hl7(file):
                sample.hl7.append(file)
            elif file == source and stem(file) is not None:
                sample.tables[layouts.recognise_table(file, site)] = file
            else:
                on_fault(SourceError(f"{file} is not HL7 v2, FHIR or a site table"))
        except SourceError as error:
            on_fault(error)
    if source.is_dir():
        for folder in sorted(path for path in source.glob("[!.]*") if path.is_dir()):
            on_fault(SourceError(f"{folder} is a folder: put the sample's files in one folder"))
    return sample


def _hl7_messages(
    files: Iterable[Path], on_fault: Callable[[SourceError], None]
) -> Iterator[bytes]:
    for file in files:
        try:
            yield from message_files.hl7_messages(file)
        except SourceError as error:
            on_fault(error)


def _survey(sample: _Sample, survey: Survey, on_fault: Callable[[SourceError], None]) -> None:
    for message in _hl7_messages(sample.hl7, on_fault):
        survey_message(message, survey)
    for document, _ in message_files.fhir_documents(sample.fhir, on_fault):
        survey_document(document, survey)
    for table, file in sample.tables.items():
        try:
            survey_table(table, file, survey)
        except SourceError as error:
            on_fault(error)


def _survey_organisms(sample: _Sample, survey: Survey, tests: Section) -> None:
    """Count the organisms that the service would read if the suggested tests were confirmed."""
    # Only the organisms are kept, so any zone and any identifier will do.
    lenient = survey.site.model_copy(
        update={
            "tests": {line.key: line.value for line in tests.lines if line.suggested}
            | survey.site.tests,
            "timezone": ZoneInfo("UTC"),
            "authorities": {},
            "test_messages": True,
        }
    )
    for translation in _translations(sample, lenient):
        for event in translation.events:
            if isinstance(event, Culture):
                survey.add_culture(event)


def _translations(sample: _Sample, site: SiteMap) -> Iterator[Translation]:
    """Translate a sample's messages. The survey has already reported the files with faults."""
    hl7 = Hl7Translator(site, site.catalogue())
    for message in _hl7_messages(sample.hl7, lambda _: None):
        yield hl7.translate(message)[1]
    fhir = FhirTranslator(site, site.catalogue())
    for document, _ in message_files.fhir_documents(sample.fhir, lambda _: None):
        yield fhir.translate(document)
