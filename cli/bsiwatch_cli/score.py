"""`bsiwatch score`"""

from pathlib import Path
from typing import Annotated

import typer

from bsiwatch_cli.options import AsJson, Label, Model, SiteMapPath, SourcePath, Timezone
from bsiwatch_cli.output import progress, show


def score(
    source: SourcePath,
    out: Annotated[Path, typer.Option(help="The .csv file to write")],
    model: Model = None,
    site_map: SiteMapPath = None,
    timezone: Timezone = None,
    label: Label = None,
    as_json: AsJson = False,
) -> None:
    """Score and explain every hour of every stay in a source."""
    from bsiwatch.formats.layouts import open_source
    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch.scoring.scorer import Scorer
    from bsiwatch.scoring.table import write_scores
    from bsiwatch_cli.sources import reading_of, source_lines

    reading = reading_of(site_map, timezone, label)
    scorer = Scorer(open_bundle(model), reading.catalogue, reading.site.organisms)
    opened = open_source(source, reading)
    with progress("Patients scored", len(opened)) as advance:
        statuses = write_scores(opened, scorer, out, lambda: advance(1))
    metadata = scorer.metadata
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items() if count)
    show(
        as_json,
        {
            "out": str(out),
            "model": metadata.model,
            "outcome": metadata.outcome,
            "stand_in": metadata.stand_in,
            "rows": statuses.total(),
            "statuses": statuses,
            **opened.counts(),
        },
        f"Wrote {statuses.total():,} hours to {out}: {counts or 'no stay has a whole hour'}",
        f"Model {metadata.model} predicts: {metadata.outcome}",
        *source_lines(opened),
    )
