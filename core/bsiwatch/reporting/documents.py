"""A report's files, and a bundle's card."""

import json
from collections.abc import Mapping
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, select_autoescape

from bsiwatch.evaluation.behaviour.check import check_behaviour
from bsiwatch.reporting import plots
from bsiwatch.scoring.bundle import CARD, REPORT, REPORT_PAGE, Bundle
from bsiwatch.scoring.scorer import Scorer

REPORT_VERSION = 2
Report = dict[str, Any]


def _figure_parts(figures: Mapping[str, Any], name: str, digits: int = 3) -> tuple[str, str]:
    """Format a metric and its interval. The second text is empty if there is no interval."""
    if figures.get(name) is None:
        # Every figure is None in a group that is too small, including the share withheld.
        return ("hidden" if figures.get("withheld") is None else "n/a"), ""
    bounds = figures.get(f"{name}_interval")
    interval = f"({bounds[0]:.{digits}f} to {bounds[1]:.{digits}f})" if bounds else ""
    return f"{figures[name]:.{digits}f}", interval


def _figure(figures: Mapping[str, Any], name: str) -> str:
    return " ".join(_figure_parts(figures, name)).rstrip()


def _percent(value: float | None, digits: int = 2) -> str:
    return "hidden" if value is None else f"{value:.{digits}%}"


def _count(value: int | None) -> str:
    return "hidden" if value is None else f"{value:,}"


def render(template: str, package: str = "bsiwatch.reporting", **values: object) -> str:
    """Render a template of `package`, which may include this package's. HTML is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name, ".") for name in (package, "bsiwatch.reporting")]),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(percent=_percent, count=_count)
    environment.globals.update(figure=_figure, figure_parts=_figure_parts, plots=plots)
    return environment.get_template(template).render(values)


def report_files(bundle: Bundle, report: Report) -> dict[str, str]:
    return {
        REPORT: json.dumps(report, indent=1, allow_nan=False) + "\n",
        REPORT_PAGE: render("report.html.jinja", manifest=bundle.manifest, report=report),
    }


def bundle_documents(scorer: Scorer, report: Report | None) -> dict[str, str]:
    """Return a bundle's card, and its report's files if it has one, by file name.

    With no report, the card's behaviour check runs on synthetic windows.
    """
    bundle = scorer.bundle
    behaviour = report["behaviour"] if report else check_behaviour(scorer).model_dump()
    card = render(
        "card.md.jinja",
        model=bundle.model,
        manifest=bundle.manifest,
        report=report,
        behaviour=behaviour,
    )
    return {CARD: card} | (report_files(bundle, report) if report else {})
