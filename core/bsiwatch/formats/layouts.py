"""Recognising a SOURCE by its layout."""

from pathlib import Path

from bsiwatch.clinical.site_map import SiteMap, TableName
from bsiwatch.errors import NoHeaderError, SourceError
from bsiwatch.formats import event_file, message_files
from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.formats.source import SIMULATED, ReadOptions, Source
from bsiwatch.formats.tables import mimic, site
from bsiwatch.formats.tables.database import Database
from bsiwatch.formats.tables.features import FeatureTable
from bsiwatch.formats.tables.files import open_table, plain, stem


def open_source(path: Path, reading: ReadOptions) -> Source:
    """Open a file or folder with the reader that suits its layout. Raises `SourceError`."""
    if not path.exists():
        raise SourceError(f"{path} does not exist")
    if reading.label is not None:
        if not path.is_file() or stem(path) is None:
            raise SourceError(
                f"--label is for one CSV or Parquet feature table, and {path} is not one"
            )
        return FeatureTable(path, reading.label, reading)
    source = _open_folder(path, reading) if path.is_dir() else _open_file(path, reading)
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


def _open_folder(path: Path, options: ReadOptions) -> Source | None:
    if (path / "archive.json").is_file():
        from bsiwatch.formats.archive.source import ArchiveSource

        return ArchiveSource(path, options)
    if tables := mimic.find_tables(path):
        return mimic.Mimic(tables, options)
    if table_files := find_site_tables(path):
        if absent := [table for table in ("stays", "observations") if table not in table_files]:
            raise SourceError(f"{path} has no {' or '.join(absent)} table, as .csv or .parquet")
        return site.SiteTables(table_files, options)
    # Names that start with a dot are an operating system's own, such as macOS's "._p000001.psv".
    if files := list(path.rglob("[!.]*.[pP][sS][vV]")):
        return PhysioNet(files, options.catalogue)
    return _open_messages(visible_files(path), options)


def visible_files(folder: Path) -> list[Path]:
    """The files directly in a folder, in order of name, without the hidden ones."""
    return sorted(file for file in folder.glob("[!.]*") if file.is_file())


def find_site_tables(folder: Path) -> dict[TableName, Path]:
    """The file of each site table that a folder has."""
    table_files: dict[TableName, Path] = {}
    for table in site.FIELDS:
        files = sorted(file for file in folder.iterdir() if stem(file) == table)
        if len(files) > 1:
            raise SourceError(f"{folder} has both {files[0].name} and {files[1].name}: keep one")
        if files:
            table_files[table] = files[0]
    return table_files


def _open_messages(files: list[Path], options: ReadOptions) -> Source | None:
    fhir = [file for file in files if message_files.is_fhir(file)]
    hl7 = [file for file in files if message_files.is_hl7(file)]
    if fhir and hl7:
        raise SourceError(f"{fhir[0].name} is FHIR and {hl7[0].name} is HL7 v2: keep them apart")
    if fhir:
        return message_files.FhirFiles(fhir, options)
    return message_files.Hl7Files(hl7, options) if hl7 else None


def _open_file(path: Path, options: ReadOptions) -> Source | None:
    if (messages := _open_messages([path], options)) is not None:
        return messages
    if path.suffix.lower() in event_file.SUFFIXES:
        return event_file.EventFile(path, options)
    if path.suffix.lower() == ".psv":
        return PhysioNet([path], options.catalogue)
    if stem(path) is None:
        return None
    try:
        table = recognise_table(path, options.site)
    except NoHeaderError as error:
        hint = "A feature table needs --label, and a MIMIC-IV table its whole folder"
        raise SourceError(f"{error}. {hint}") from None
    return site.SiteTables({table: path}, options)


def recognise_table(path: Path, site_map: SiteMap) -> TableName:
    """Which site table a lone file is, by its name or the columns that only that table has."""
    key_fields: dict[TableName, tuple[str, ...]] = {
        "stays": ("stay", "admitted"),
        "observations": ("variable", "value"),
        "cultures": ("specimen", "organism"),
    }
    local = {
        table: [site.headers(table, site_map)[field] for field in fields]
        for table, fields in key_fields.items()
    }
    key_headers = [header for headers in local.values() for header in headers]
    columns = open_table(Database(), path, key_headers, site_map.encoding).columns
    matches = {name: sum(plain(header) in columns for header in local[name]) for name in local}
    return max(local, key=lambda name: (stem(path) == name, matches[name]))
