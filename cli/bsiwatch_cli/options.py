"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SourcePath = Annotated[
    Path,
    typer.Argument(
        metavar="SOURCE", help="PhysioNet 2019 .psv files, or an .ndjson file of events"
    ),
]
Model = Annotated[
    str | None,
    typer.Option(envvar="BSIWATCH_MODEL", help="A bundle's folder, or a shipped bundle's name"),
]
BundleOut = Annotated[Path, typer.Option("--out", help="A new folder for the bundle")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON")]
