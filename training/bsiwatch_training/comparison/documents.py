"""A comparison's files: its figures as JSON and as a table, and a page with the plots."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bsiwatch.reporting.documents import Report, render
from bsiwatch.scoring.bundle import REPORT, REPORT_PAGE
from bsiwatch.scoring.table import csv_cells
from bsiwatch_training.comparison.cohort.dataset import reported_metrics
from bsiwatch_training.comparison.ledger import FORMAT_VERSION
from bsiwatch_training.comparison.simulated import figures
from bsiwatch_training.comparison.simulated.study import StudyResults

TABLE = "results.csv"


def write_study(results: StudyResults, out: Path) -> Report:
    """Write a simulation study's files to `out`, and return its report."""
    parts = [list(results.rows(part)) for part in results.design.parts]
    rows = list(itertools.chain(*parts))
    report = {"kind": "study", "design": results.design.model_dump(), "results": rows}
    return _write(report, rows, out, "study.html.jinja", parts=parts, figures=figures)


def write_cohort(report: Report, out: Path) -> Report:
    """Write a cohort comparison's files to `out`, and return the report as written."""
    rows = [row for size in report["sizes"] for row in size["models"]]
    curves = {}
    for metric in reported_metrics(report["hourly"]):
        series: dict[str, list[Any]] = {row["model"]: [] for row in report["sizes"][-1]["models"]}
        for row in rows:
            series[row["model"]].append((row["positives"], row[metric]))
        # The axis starts at the multiple of 0.05 below the lowest point.
        floor = math.floor(min(row[metric] for row in rows) * 20) / 20
        curves[metric] = series, floor
    return _write(report, rows, out, "cohort.html.jinja", curves=curves)


def _write(
    report: Report, rows: Sequence[Mapping[str, Any]], out: Path, template: str, **values: object
) -> Report:
    report = {"format_version": FORMAT_VERSION} | report
    lines = [_csv_line(rows[0].keys())] + [_csv_line(row.values()) for row in rows]
    page = render(template, "bsiwatch_training.comparison", report=report, **values)
    (out / REPORT).write_text(json.dumps(report, indent=1, allow_nan=False) + "\n", "utf-8")
    (out / TABLE).write_text("\n".join(lines) + "\n", "utf-8")
    (out / REPORT_PAGE).write_text(page, "utf-8")
    return report


def _csv_line(values: Iterable[object]) -> str:
    def cell(value: object) -> str:
        if isinstance(value, str):
            return csv_cells(value)
        return "" if value is None else str(value)

    return ",".join(map(cell, values))
