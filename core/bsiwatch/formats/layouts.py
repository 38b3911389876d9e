"""Recognising a SOURCE by its layout."""

from pathlib import Path

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.errors import SourceError
from bsiwatch.formats import event_file
from bsiwatch.formats.physionet import PhysioNet
from bsiwatch.formats.source import Source


def open_source(path: Path, catalogue: Catalogue) -> Source:
    if not path.exists():
        raise SourceError(f"{path} does not exist")
    if path.is_file() and path.suffix.lower() in event_file.SUFFIXES:
        return event_file.EventFile(path, catalogue)
    # Names that start with a dot are an operating system's own, such as macOS's "._p000001.psv".
    found = path.rglob("[!.]*.[pP][sS][vV]") if path.is_dir() else [path]
    if files := [file for file in found if file.suffix.lower() == ".psv"]:
        return PhysioNet(files, catalogue)
    raise SourceError(
        f"{path} is not a source: expected PhysioNet 2019 .psv files, unpacked, "
        "or an .ndjson file of events"
    )
