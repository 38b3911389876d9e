"""The files of a shadow period's report."""

from collections.abc import Mapping
from pathlib import Path

from bsiwatch.evaluation.shadow.chart_review import ReviewCase
from bsiwatch.evaluation.shadow.period import ShadowPeriod
from bsiwatch.reporting.documents import render
from bsiwatch.scoring.bundle import REPORT, REPORT_PAGE
from bsiwatch.scoring.table import csv_cells
from bsiwatch.scoring.writing import new_folder

SUMMARY_PAGE = "summary.html"
REVIEW_TABLE = "chart-review.csv"


def write_report(period: ShadowPeriod, out: Path) -> None:
    """Write the report to a new folder that only its owner can read, since it names patients."""
    fields = period.model_dump(mode="json")
    header = [*ReviewCase.model_fields, "reviewer", "finding"]
    lines = [csv_cells(*header), *(_csv_line(case) for case in fields["review"])]
    files = {
        REPORT: period.model_dump_json(indent=1) + "\n",
        REPORT_PAGE: render("shadow.html.jinja", period=fields, identified=True),
        SUMMARY_PAGE: render("shadow.html.jinja", period=fields, identified=False),
        # The byte-order mark makes a spreadsheet read the file as UTF-8.
        REVIEW_TABLE: "\ufeff" + "\n".join(lines) + "\n",
    }
    with new_folder(out) as draft:
        draft.chmod(0o700)
        for name, text in files.items():
            (draft / name).touch(0o600)
            (draft / name).write_text(text, "utf-8")


def _csv_line(case: Mapping[str, object]) -> str:
    return csv_cells(*("" if value is None else str(value) for value in case.values()), "", "")
