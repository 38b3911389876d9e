"""A study's plots: error curves along each factor, and the surface over features and subjects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from bsiwatch.reporting import plots
from bsiwatch_training.comparison.simulated.generator import Setting

MAX_PLOTS = 40  # of each kind, in each part
CONDITIONS = (*Setting._fields, "tuning", "estimator")
ResultRow = Mapping[str, Any]


def varying(rows: Sequence[ResultRow]) -> list[str]:
    return [name for name in CONDITIONS if len({row[name] for row in rows}) > 1]


def title(name: str) -> str:
    return name.replace("_sd", " SD").replace("_", " ").capitalize().replace(" sd", " SD")


def curves(rows: Sequence[ResultRow]) -> Iterator[tuple[str, Markup]]:
    """Each has a line for each method, with bars of one standard error, and a caption."""
    for factor in varying(rows):
        numeric = [row for row in rows if not isinstance(row[factor], str)]
        for caption, own in _panels(numeric, factor):
            own.sort(key=lambda row: row[factor])
            series: dict[str, list[Sequence[float]]] = {}
            for row in own:
                error = row["error"]
                se = row["error_se"]
                point = (row[factor], error, error - se, error + se)
                series.setdefault(row["method"], []).append(point)
            least = {row[factor]: row["bayes_error"] for row in own}
            if None not in least.values():
                series["Bayes error"] = list(least.items())
            if len(least) > 1:
                yield caption, plots.lines(series, title(factor), "Error", equals=True)


def surfaces(rows: Sequence[ResultRow]) -> Iterator[tuple[str, Markup]]:
    if {"features", "subjects"} <= set(varying(rows)):
        top = max(row["error"] for row in rows)
        for caption, own in _panels(rows, "features", "subjects"):
            for method in dict.fromkeys(row["method"] for row in own):
                mine = (row for row in own if row["method"] == method)
                heights = {(row["features"], row["subjects"]): row["error"] for row in mine}
                plot = plots.surface(heights, ("Features", "Subjects", "Error"), top)
                yield ", ".join(filter(None, [method, caption])), plot


def _panels(rows: Sequence[ResultRow], *along: str) -> list[tuple[str, list[ResultRow]]]:
    """The rows for each combination of the other factors' levels."""
    others = [name for name in varying(rows) if name not in along]
    panels = dict[str, list[ResultRow]]()
    for row in rows:
        panels.setdefault(", ".join(f"{title(e)} {row[e]}" for e in others), []).append(row)
    return list(panels.items())
