"""`bsiwatch simulate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from bsiwatch_cli import options
from bsiwatch_cli.output import progress, reason_lines, show


def simulate(
    out: Annotated[Path, typer.Option(help="A new folder for the tables")],
    stays: Annotated[int, typer.Option(min=1, max=1_000_000)] = 2000,
    layout: Annotated[Literal["site", "mimic-iv"], typer.Option("--format")] = "site",
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Write a simulated ward as site tables or as MIMIC-IV."""
    from bsiwatch.simulation.tables import write_tables

    with progress("Simulated stays", stays) as advance:
        rows = write_tables(out, stays, layout, seed, lambda: advance(1))
    fields = {"out": str(out), "simulated": True, "stays": stays, "rows": rows}
    show(as_json, fields, f"Wrote {stays:,} simulated stays to {out}", *reason_lines("Rows", rows))
