"""`bsiwatch compare`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import options
from bsiwatch_cli.output import progress, show

_FOR_STUDY = {"study", "out", "jobs", "as_json"}
_FOR_TABLE = {"patient", "drop"}
_FOR_SERIES = {"start", "question", "lead_hours", "min_age", "after_hours", "nhsn"}


def compare(
    context: typer.Context,
    out: Annotated[Path, typer.Option(help="A new folder, or that of a run to resume or extend")],
    source: Annotated[
        Path | None, typer.Argument(metavar="[SOURCE]", help="As for train, or any table")
    ] = None,
    study: Annotated[Path | None, typer.Option(help="A TOML file of settings to simulate")] = None,
    models: Annotated[
        str,
        typer.Option(
            help="Some of lda,svm,forest,knn,logistic,catboost,default,paper,fine_tuned. "
            "Default: all that apply"
        ),
    ] = "",
    positives: Annotated[
        str,
        typer.Option(
            help="How many positive patients to learn from, such as 150,500. "
            "Default: a quarter, a half and all"
        ),
    ] = "",
    folds: Annotated[int, typer.Option(min=2, max=20)] = 5,
    repeats: Annotated[int, typer.Option(min=1, max=100)] = 2,
    start: Annotated[
        str | None, typer.Option("--from", help="Also try fine-tuning this bundle")
    ] = None,
    label: options.Label = None,
    patient: Annotated[
        str | None, typer.Option(help="A table's column that says whose each row is")
    ] = None,
    drop: Annotated[str, typer.Option(help="A table's columns to leave out, with commas")] = "",
    catalogue: Annotated[
        bool,
        typer.Option(
            "--catalogue", help="Read a table as train does, so that the recipes take part"
        ),
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Processes. Default: one for each core")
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
    as_json: options.AsJson = False,
) -> None:
    """Compare classifiers on a cohort, or by simulation. Run it again to resume."""
    if (source is None) == (study is None):
        raise BsiwatchError("give either a SOURCE or --study FILE")
    from bsiwatch_training.comparison import documents

    where = f"The plots are in {out / 'report.html'}, and the table in {out / documents.TABLE}."
    if study is not None:
        from bsiwatch_training.comparison.simulated.design import read_design
        from bsiwatch_training.comparison.simulated.study import run_study

        _refuse(context, context.params.keys() - _FOR_STUDY, "--study, whose file sets everything")
        report = documents.write_study(run_study(read_design(study), out, jobs, progress), out)
        return show(as_json, report, *_study_lines(report), where)

    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch_cli.sources import CohortFlags, reading_of, source_lines
    from bsiwatch_training.comparison.cohort.dataset import Dataset
    from bsiwatch_training.comparison.cohort.findings import cohort_report
    from bsiwatch_training.comparison.cohort.table import PlainTable
    from bsiwatch_training.comparison.cohort.validation import CrossValidation, ValidationPlan

    assert source is not None
    if not all(each.isdecimal() for each in _listed(positives)):
        raise BsiwatchError("--positives takes whole numbers with commas between, such as 150,500")
    reading = reading_of(site_map, timezone, label)
    if label is not None and not catalogue:
        _refuse(context, _FOR_SERIES, "a plain table: add --catalogue to read it as train does")
        dataset: Dataset = PlainTable(source, label, reading.site, patient, _listed(drop))
        lines = []
    else:
        from bsiwatch_training.comparison.cohort.series import SeriesDataset

        _refuse(context, _FOR_TABLE, "a source that is read as train reads it")
        bundle = open_bundle(start) if start else None
        flags = CohortFlags(question, lead_hours, min_age, after_hours, nhsn, lab_delay_minutes)
        opened, asked = flags.open(source, reading)
        dataset = SeriesDataset(opened, asked, bundle)
        lines = source_lines(opened.source)
    sizes = [int(each) for each in _listed(positives)]
    validation = CrossValidation(
        dataset, ValidationPlan(_listed(models.lower()), sizes, folds, repeats, seed)
    )
    report = cohort_report(validation, validation.run(out, jobs, progress))
    return show(as_json, documents.write_cohort(report, out), *lines, *_cohort_lines(report), where)


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _refuse(context: typer.Context, names: set[str], what: str) -> None:
    """An option that would change nothing is a misunderstanding."""
    for each in context.command.params:
        given = context.get_parameter_source(each.name or "")
        if each.name in names and given is not None and given.name == "COMMANDLINE":
            raise BsiwatchError(f"{each.opts[0]} does not go with {what}")


def _study_lines(report: dict[str, Any]) -> Iterator[str]:
    from bsiwatch_training.comparison.simulated.figures import varying

    rows = report["results"]
    setting = None
    factors = varying(rows)
    yield "Simulated data. Each error has its standard error."
    for row in rows:
        if setting != (setting := ", ".join([row["part"], *(f"{e} {row[e]}" for e in factors)])):
            yield f"{setting}: {row['winner']}"
        yield "  {method:<9}  {error:.3f} ± {error_se:.3f}".format(**row)


def _cohort_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from (report["credit"], *report["notes"])
    yield "{positive_patients:,} of {patients:,} patients are positive for: {outcome}".format(
        **report
    )
    for size in report["sizes"]:
        yield "Learning from {positives:,} of them, {verdict}.".format(**size)
        for row in size["models"]:
            figure = "  {model:<10}  AUROC {auroc:.3f} ({auroc_low:.3f} to {auroc_high:.3f})"
            gap = "  behind by {behind_best:.3f} ({behind_best_low:.3f} to {behind_best_high:.3f})"
            yield (figure + gap * (row is not size["models"][0])).format(**row)
        if size["servable_verdict"]:
            yield f"  Of the recipes that can be served, {size['servable_verdict']}."
