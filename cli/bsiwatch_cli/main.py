"""The entry point: every command, and one clear line for every failure that a user can fix."""

import sys

import typer

from bsiwatch.errors import BsiwatchError
from bsiwatch_cli import (
    backup,
    cohort,
    compare,
    demo,
    evaluate,
    export,
    inspect,
    keys,
    models,
    recalibrate,
    records,
    rejects,
    replay,
    report,
    score,
    serve,
    simulate,
    train,
)
from bsiwatch_cli.map import draft_map

_TRAINING_LIBRARIES = {
    "catboost",
    "imblearn",
    "joblib",
    "optuna",
    "onnx",
    "onnx_ir",
    "onnxscript",
    "sklearn",
    "threadpoolctl",
    "torch",
}


def create_app(with_serve_options: bool = True) -> typer.Typer:
    app = typer.Typer(
        help="Early warning of bloodstream infection in ICU patients.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for command in (
        *(demo.demo, serve.serve_command(with_serve_options), replay.replay, score.score),
        *(inspect.inspect, cohort.cohort, train.train, evaluate.evaluate, recalibrate.recalibrate),
        *(export.export, simulate.simulate, report.report, compare.compare, models.mode),
        *(records.baseline, records.drain, records.audit, records.erase),
        *(backup.backup, backup.restore),
    ):
        app.command()(command)
    app.command("map")(draft_map)
    for name, group in (("keys", keys), ("models", models), ("rejects", rejects)):
        app.add_typer(group.app, name=name, no_args_is_help=True)
    return app


def main() -> None:
    try:
        create_app(with_serve_options="serve" in sys.argv)(prog_name="bsiwatch")
    except BsiwatchError as error:
        sys.exit(f"bsiwatch: {error}")
    except OSError as error:
        sys.exit(
            f"bsiwatch: {error.filename}: {error.strerror}"
            if error.filename
            else f"bsiwatch: {error}"
        )
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_LIBRARIES:
            raise
        sys.exit(
            f"bsiwatch: this command needs {error.name}: install bsiwatch with its [train] extra"
        )
