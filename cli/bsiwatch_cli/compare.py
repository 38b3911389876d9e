"""`bsiwatch compare`"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import options
from bsiwatch_cli.output import progress, show

_STUDY_OPTIONS = {"study", "out", "jobs", "as_json"}
_TABLE_OPTIONS = {"patient", "drop"}
_SERIES_OPTIONS = {"start", "question", "lead_hours", "min_age", "after_hours", "nhsn"}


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

    footer = f"The plots are in {out / 'report.html'}, and the table in {out / documents.TABLE}."
    if study is not None:
        from bsiwatch_training.comparison.simulated.design import read_design
        from bsiwatch_training.comparison.simulated.study import run_study

        other_options = context.params.keys() - _STUDY_OPTIONS
        _refuse(context, other_options, "--study, whose file sets everything")
        report = documents.write_study(run_study(read_design(study), out, jobs, progress), out)
        return show(as_json, report, *_study_lines(report), footer)

    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch_cli.sources import CohortFlags, reading_of, source_lines
    from bsiwatch_training.comparison.cohort.dataset import Dataset
    from bsiwatch_training.comparison.cohort.findings import cohort_report
    from bsiwatch_training.comparison.cohort.table import PlainTable
    from bsiwatch_training.comparison.cohort.validation import CrossValidation, ValidationPlan

    assert source is not None
    if not all(size.isdecimal() for size in _split_commas(positives)):
        raise BsiwatchError("--positives takes whole numbers with commas between, such as 150,500")
    reading = reading_of(site_map, timezone, label)
    if label is not None and not catalogue:
        _refuse(context, _SERIES_OPTIONS, "a plain table: add --catalogue to read it as train does")
        dataset: Dataset = PlainTable(source, label, reading.site, patient, _split_commas(drop))
        lines = []
    else:
        from bsiwatch_training.comparison.cohort.series import SeriesDataset

        _refuse(context, _TABLE_OPTIONS, "a source that is read as train reads it")
        bundle = open_bundle(start) if start else None
        flags = CohortFlags(question, lead_hours, min_age, after_hours, nhsn, lab_delay_minutes)
        source_study, criteria = flags.open(source, reading)
        dataset = SeriesDataset(source_study, criteria, bundle)
        lines = source_lines(source_study.source)
    sizes = [int(size) for size in _split_commas(positives)]
    plan = ValidationPlan(_split_commas(models.lower()), sizes, folds, repeats, seed)
    validation = CrossValidation(dataset, plan)
    report = cohort_report(validation, validation.run(out, jobs, progress))
    report = documents.write_cohort(report, out)
    return show(as_json, report, *lines, *_cohort_lines(report), footer)


def _split_commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _refuse(context: typer.Context, names: set[str], mode: str) -> None:
    """Raise if any of these options was given, since it would have no effect in this mode."""
    for option in context.command.params:
        origin = context.get_parameter_source(option.name or "")
        if option.name in names and origin is not None and origin.name == "COMMANDLINE":
            raise BsiwatchError(f"{option.opts[0]} does not go with {mode}")


def _study_lines(report: dict[str, Any]) -> Iterator[str]:
    from bsiwatch_training.comparison.simulated.figures import varying_factors

    factors = varying_factors(report["results"])

    def heading(row: dict[str, Any]) -> str:
        return ", ".join([row["part"]] + [f"{factor} {row[factor]}" for factor in factors])

    yield "Simulated data. Each error has its standard error."
    for setting, group in itertools.groupby(report["results"], heading):
        rows = list(group)
        yield f"{setting}: {rows[0]['winner']}"
        for row in rows:
            yield "  {method:<9}  {error:.3f} ± {error_se:.3f}".format(**row)


def _cohort_lines(report: dict[str, Any]) -> Iterator[str]:
    yield report["credit"]
    yield from report["notes"]
    yield "{positive_patients:,} of {patients:,} patients are positive for: {outcome}".format(
        **report
    )
    for size in report["sizes"]:
        yield "Learning from {positives:,} of them, {verdict}.".format(**size)
        auroc = "  {model:<10}  AUROC {auroc:.3f} ({auroc_low:.3f} to {auroc_high:.3f})"
        gap = "  behind by {behind_best:.3f} ({behind_best_low:.3f} to {behind_best_high:.3f})"
        leader, *others = size["models"]
        yield auroc.format(**leader)
        for row in others:
            yield (auroc + gap).format(**row)
        if size["servable_verdict"]:
            yield f"  Of the recipes that can be served, {size['servable_verdict']}."
