"""A comparison's files: its figures as JSON and as a table, and a page with the plots."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bsiwatch.reporting.documents import Report, render
from bsiwatch.scoring.bundle import REPORT, REPORT_PAGE
from bsiwatch.scoring.table import csv_cells
from bsiwatch_training.comparison.ledger import FORMAT_VERSION
from bsiwatch_training.comparison.simulated import figures
from bsiwatch_training.comparison.simulated.study import StudyResults

TABLE = "results.csv"


def write_study(findings: StudyResults, out: Path) -> Report:
    parts = [list(findings.rows(part)) for part in findings.design.parts]
    rows = list(itertools.chain(*parts))
    report = {"kind": "study", "design": findings.design.model_dump(), "results": rows}
    return _write(report, rows, out, "study.html.jinja", parts=parts, figures=figures)


def write_cohort(report: Report, out: Path) -> Report:
    rows = [row for size in report["sizes"] for row in size["models"]]
    curves = {}
    for metric in ("auroc", *["hour_matched_auroc"] * report["hourly"], "auprc"):
        series: dict[str, list[Any]] = {row["model"]: [] for row in report["sizes"][-1]["models"]}
        for row in rows:
            series[row["model"]].append((row["positives"], row[metric]))
        curves[metric] = series, min(row[metric] for row in rows) * 20 // 1 / 20
    return _write(report, rows, out, "cohort.html.jinja", curves=curves)


def _write(
    report: Report, rows: Sequence[Mapping[str, Any]], out: Path, template: str, **values: object
) -> Report:
    def cell(value: object) -> str:
        return csv_cells(value) if isinstance(value, str) else "" if value is None else str(value)

    report = {"format_version": FORMAT_VERSION} | report
    table = (",".join(map(cell, line)) for line in (rows[0], *(row.values() for row in rows)))
    page = render(template, "bsiwatch_training.comparison", report=report, **values)
    (out / REPORT).write_text(json.dumps(report, indent=1, allow_nan=False) + "\n", "utf-8")
    (out / TABLE).write_text("\n".join(table) + "\n", "utf-8")
    (out / REPORT_PAGE).write_text(page, "utf-8")
    return report
