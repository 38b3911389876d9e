"""`bsiwatch train`"""

from typing import Annotated, Literal

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import options
from bsiwatch_cli.output import progress, show_report


def train(
    source: options.SourcePath,
    out: options.BundleOut,
    recipe: Literal["default", "paper"] = "default",
    start: Annotated[str | None, typer.Option("--from", help="A bundle to fine-tune")] = None,
    name: Annotated[str | None, typer.Option(help="What its scores will call the bundle")] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, max=10, help="Also cross-validate the recipe")
    ] = None,
    seed: options.Seed = 0,
    question: options.Question = None,
    lead_hours: options.LeadHours = None,
    min_age: options.MinAge = None,
    after_hours: options.AfterHours = None,
    nhsn: options.Nhsn = False,
    lab_delay_minutes: options.LabDelay = options.LAB_DELAY_MINUTES,
    site_map: options.SiteMapPath = None,
    timezone: options.Timezone = None,
    label: options.Label = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit, calibrate, export and test a bundle, with a report."""
    import re

    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch.scoring.manifest import NAME_PATTERN
    from bsiwatch.scoring.scorer import Scorer
    from bsiwatch.scoring.writing import require_free
    from bsiwatch_cli.sources import CohortFlags, reading_of, source_lines
    from bsiwatch_training.pipeline import Plan, Training

    require_free(out)
    if name is not None and not re.fullmatch(NAME_PATTERN, name):
        raise BsiwatchError("--name takes up to 64 letters, digits, dots, hyphens and underscores")
    reading = reading_of(site_map, timezone, label)
    bundle = open_bundle(start) if start else None
    if bundle is not None:
        Scorer(bundle, reading.catalogue)  # This raises unless the catalogue has its variables.
        if "paper" in (recipe, bundle.manifest.recipe):
            raise BsiwatchError(
                "--from fine-tunes a bundle of the default recipe, with that recipe"
            )
    flags = CohortFlags(question, lead_hours, min_age, after_hours, nhsn, lab_delay_minutes)
    study, criteria = flags.open(source, reading)
    Training(study, criteria, Plan(recipe, bundle, seed, name, folds), progress).run(out)
    show_report(as_json, out, source_lines(study.source))
