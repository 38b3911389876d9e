"""Recognising a SOURCE by its layout."""

from pathlib import Path

from bsiwatch.clinical.site_map import TableName
from bsiwatch.errors import NoHeaderError, SourceError
from bsiwatch.formats import event_file, message_files
from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.formats.source import SIMULATED, ReadOptions, Source
from bsiwatch.formats.tables import mimic, site
from bsiwatch.formats.tables.database import Database
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch.formats.tables.files import open_table, plain, stem


def open_source(path: Path, reading: ReadOptions) -> Source:
    if not path.exists():
        raise SourceError(f"{path} does not exist")
    if reading.label is not None:
        if not path.is_file() or stem(path) is None:
            raise SourceError(
                f"--label is for one CSV or Parquet feature table, and {path} is not one"
            )
        return FeatureTable(path, reading.label, reading)
    source = _folder(path, reading) if path.is_dir() else _file(path, reading)
    if source is None:
        raise SourceError(
            f"{path} is not a source: expected site tables (stays, observations, cultures), a "
            "MIMIC-IV folder, PhysioNet 2019 .psv files, unpacked, the service's archive, an "
            ".ndjson file of events, FHIR resources in JSON, or HL7 v2 messages"
        )
    if (path / SIMULATED).exists():
        source.simulated = True
        source.credit = (
            "Simulated data. No real patient is in it, and no figure holds for real ones."
        )
    return source


def _folder(path: Path, reading: ReadOptions) -> Source | None:
    if (path / "archive.json").is_file():
        from bsiwatch.formats.archive.source import ArchiveSource

        return ArchiveSource(path, reading)
    if tables := mimic.find_tables(path):
        return mimic.Mimic(tables, reading)
    found: dict[TableName, Path] = {}
    for table in site.FIELDS:
        if len(files := sorted(file for file in path.iterdir() if stem(file) == table)) > 1:
            raise SourceError(f"{path} has both {files[0].name} and {files[1].name}: keep one")
        if files:
            found[table] = files[0]
    if found:
        if absent := [table for table in ("stays", "observations") if table not in found]:
            raise SourceError(f"{path} has no {' or '.join(absent)} table, as .csv or .parquet")
        return site.SiteTables(found, reading)
    # Names that start with a dot are an operating system's own, such as macOS's "._p000001.psv".
    if files := list(path.rglob("[!.]*.[pP][sS][vV]")):
        return PhysioNet(files, reading.catalogue)
    return _messages(sorted(file for file in path.glob("[!.]*") if file.is_file()), reading)


def _messages(files: list[Path], reading: ReadOptions) -> Source | None:
    fhir = [file for file in files if message_files.is_fhir(file)]
    hl7 = [file for file in files if message_files.is_hl7(file)]
    if fhir and hl7:
        raise SourceError(f"{fhir[0].name} is FHIR and {hl7[0].name} is HL7 v2: keep them apart")
    if fhir:
        return message_files.FhirFiles(fhir, reading)
    return message_files.Hl7Files(hl7, reading) if hl7 else None


def _file(path: Path, reading: ReadOptions) -> Source | None:
    if stem(path) is None and (messages := _messages([path], reading)) is not None:
        return messages
    if path.suffix.lower() in event_file.SUFFIXES:
        return event_file.EventFile(path, reading)
    if path.suffix.lower() == ".psv":
        return PhysioNet([path], reading.catalogue)
    if stem(path) is None:
        return None
    # One site table alone is known by the columns that only it has.
    marks: dict[TableName, tuple[str, ...]] = {
        "stays": ("stay", "admitted"),
        "observations": ("variable", "value"),
        "cultures": ("specimen", "organism"),
    }
    local = {t: [site.headers(t, reading.site)[f] for f in fields] for t, fields in marks.items()}
    every = [header for own in local.values() for header in own]
    try:
        columns = open_table(Database(), path, every, reading.site.encoding).columns
    except NoHeaderError as error:
        hint = "A feature table needs --label, and a MIMIC-IV table its whole folder"
        raise SourceError(f"{error}. {hint}") from None
    table = max(local, key=lambda t: (stem(path) == t, sum(plain(h) in columns for h in local[t])))
    return site.SiteTables({table: path}, reading)
