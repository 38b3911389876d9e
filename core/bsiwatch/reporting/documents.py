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


def _figure(part: Mapping[str, Any], name: str, digits: int = 3) -> str:
    if part.get(name) is None:
        return "hidden" if part.get("withheld") is None else "n/a"
    ends = part.get(f"{name}_interval")
    interval = f" ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})" if ends else ""
    return f"{part[name]:.{digits}f}{interval}"


def render(template: str, package: str = "bsiwatch.reporting", **values: object) -> str:
    """A template of `package`, which may include this one's. In a page, text is escaped."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(name, ".") for name in (package, "bsiwatch.reporting")]),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["percent"] = lambda value, digits=2: (
        "hidden" if value is None else f"{value:.{digits}%}"
    )
    templates.filters["count"] = lambda value: "hidden" if value is None else f"{value:,}"
    return templates.get_template(template).render(figure=_figure, plots=plots, **values)


def report_files(bundle: Bundle, report: Report) -> dict[str, str]:
    return {
        REPORT: json.dumps(report, indent=1, allow_nan=False) + "\n",
        REPORT_PAGE: render("report.html.jinja", manifest=bundle.manifest, report=report),
    }


def bundle_documents(scorer: Scorer, report: Report | None) -> dict[str, str]:
    """With no report, the card's behaviour check is on made-up windows."""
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
