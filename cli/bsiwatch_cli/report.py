"""`bsiwatch report`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import options
from bsiwatch_cli.output import progress, show
from bsiwatch_cli.service_options import DEFAULT_DATA_DIR, DataDir

if TYPE_CHECKING:
    from bsiwatch.formats.archive.files import Archive


def report(
    out: Annotated[Path | None, typer.Option(help="A new folder for the report")] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    archive: Annotated[
        Path | None,
        typer.Option(
            "--archive",
            "--archive-dir",
            envvar="BSIWATCH_ARCHIVE_DIR",
            help="Default: DATA_DIR/archive",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="A bundle, as its scores name it. Default: the one in service"),
    ] = None,
    criteria: Annotated[
        Path | None, typer.Option(help="A TOML file of criteria, to try out or to fix")
    ] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Fix --criteria, for the hours from now on")
    ] = False,
    start_again: Annotated[
        bool, typer.Option("--start-again", help="With --fix: set the evidence so far aside")
    ] = False,
    site_map: options.SiteMapPath = None,
    as_json: options.AsJson = False,
) -> None:
    """Report on the shadow period: are the criteria for going live met?

    The report lists alerts and misses for chart review, so it names patients.
    """
    from bsiwatch.clinical.site_map import read_site_map
    from bsiwatch.evaluation.shadow.criteria import fix_criteria, read_criteria
    from bsiwatch.evaluation.shadow.period import evaluate_period
    from bsiwatch.formats.archive.files import Archive
    from bsiwatch.reporting.shadow import SUMMARY_PAGE, write_report
    from bsiwatch.scoring.bundle import REPORT_PAGE
    from bsiwatch.scoring.manifest import Manifest
    from bsiwatch.scoring.writing import require_free
    from bsiwatch_cli.sources import culture_rule

    proposed = read_criteria(criteria) if criteria else None
    is_reporting = out is not None and not fix
    is_fixing = out is None and fix and proposed is not None
    if not (is_reporting or is_fixing):
        raise BsiwatchError("give either --out DIR, or --criteria FILE --fix")
    opened_archive = Archive(archive or data_dir / "archive")
    if out is None:
        assert proposed is not None
        fixed = fix_criteria(opened_archive, proposed, start_again)
        values = (f"  {name} = {value}" for name, value in fixed.criteria)
        since = "Every hour counts."
        if fixed.archive_until:
            since = f"Only hours after {fixed.archive_until:%Y-%m-%d %H:%M} UTC count."
        heading = f"Fixed on {fixed.fixed_at:%Y-%m-%d %H:%M} UTC. {since}"
        show(as_json, fixed.model_dump(mode="json"), heading, *values)
        return

    require_free(out)
    site = read_site_map(site_map)
    model = _resolve_model(opened_archive, model)
    rule = culture_rule(site, Manifest.model_validate_json(opened_archive.manifests()[model]))
    with progress("Judging the logged scores", 1) as advance:
        shadow_period = evaluate_period(opened_archive, model, rule, proposed)
        write_report(shadow_period, out)
        advance(1)
    decision = shadow_period.decision
    episodes = "1 episode" if decision.episodes == 1 else f"{decision.episodes} episodes"
    heading = f"{model}: {episodes} in {decision.months:.1f} months"
    if shadow_period.simulated:
        heading += " of simulated data"
    show(
        as_json,
        # What is printed may well be logged, so the patients stay in the files.
        shadow_period.model_dump(mode="json", exclude={"review"}),
        heading,
        decision.sentence,
        *(comparison.sentence for comparison in shadow_period.performance.comparisons),
        f"Read {out / REPORT_PAGE}. It names patients; {SUMMARY_PAGE} beside it does not.",
    )


def _resolve_model(archive: "Archive", requested: str | None) -> str:
    """Return the full name of the requested bundle, or by default of the one in service.

    The checksum after a name may be left off if only one bundle has that name.
    """
    from bsiwatch.evaluation.shadow.period import logged_models

    models = [model for model in logged_models(archive) if model in archive.manifests()]
    if not models:
        raise BsiwatchError(f"{archive.folder} has no hourly scores yet")
    if requested is None:
        return models[0]
    matches = [model for model in models if requested in (model, model.partition("@")[0])]
    if len(matches) != 1:
        raise BsiwatchError(f"--model must be one of {', '.join(matches or models)}")
    return matches[0]
