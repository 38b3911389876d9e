"""`bsiwatch score`"""

from pathlib import Path
from typing import Annotated

import typer

import bsiwatch
from bsiwatch_cli.options import AsJson, Model, SourcePath
from bsiwatch_cli.output import progress, reason_lines, show


def score(
    source: SourcePath,
    out: Annotated[Path, typer.Option(help="The .csv file to write")],
    model: Model = None,
    as_json: AsJson = False,
) -> None:
    """Score every hour of every stay in a source, with attributions."""
    from bsiwatch.formats.layouts import open_source
    from bsiwatch.scoring.table import write_scores

    scorer = bsiwatch.load(model)
    opened = open_source(source, scorer.catalogue)
    with progress("Patients scored", len(opened)) as advance:
        statuses = write_scores(opened, scorer, out, lambda: advance(1))
    legend = scorer.legend
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items() if count)
    show(
        as_json,
        {
            "out": str(out),
            "model": legend.model,
            "outcome": legend.outcome,
            "stand_in": legend.stand_in,
            "rows": statuses.total(),
            "statuses": statuses,
            "skipped": opened.skipped,
        },
        f"Wrote {statuses.total():,} hours to {out}: {counts or 'no stay has a whole hour'}",
        f"Model {legend.model} predicts: {legend.outcome}",
        *reason_lines("Not used", opened.skipped),
    )
