"""A study's plots: error curves along each factor, and the surface over features and subjects."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from bsiwatch.reporting import plots
from bsiwatch_training.comparison.simulated.generator import Setting
from bsiwatch_training.comparison.simulated.study import ResultRow

MAX_PLOTS = 40  # The limit applies to each kind of plot in each part.
FACTORS = (*Setting._fields, "tuning", "estimator")


def varying_factors(rows: Sequence[ResultRow]) -> list[str]:
    return [factor for factor in FACTORS if len({row[factor] for row in rows}) > 1]


def title(factor: str) -> str:
    return factor.capitalize().replace("_sd", " SD").replace("_", " ")


def curves(rows: Sequence[ResultRow]) -> Iterator[tuple[str, Markup]]:
    """Yield captioned plots of error against each numeric factor that varies.

    Each plot has a line for each method, with bars of one standard error.
    """
    for factor in varying_factors(rows):
        numeric = [row for row in rows if not isinstance(row[factor], str)]
        for caption, panel in _panels(numeric, factor):
            panel.sort(key=lambda row: row[factor])
            series: dict[str, list[Sequence[float]]] = {}
            for row in panel:
                error = row["error"]
                point = (row[factor], error, error - row["error_se"], error + row["error_se"])
                series.setdefault(row["method"], []).append(point)
            bayes_errors = {row[factor]: row["bayes_error"] for row in panel}
            if None not in bayes_errors.values():
                series["Bayes error"] = list(bayes_errors.items())
            if len(bayes_errors) > 1:
                yield caption, plots.lines(series, title(factor), "Error", equals=True)


def surfaces(rows: Sequence[ResultRow]) -> Iterator[tuple[str, Markup]]:
    """Yield captioned plots of each method's error over features and subjects, if both vary."""
    if {"features", "subjects"} <= set(varying_factors(rows)):
        max_error = max(row["error"] for row in rows)
        for caption, panel in _panels(rows, "features", "subjects"):
            for method in dict.fromkeys(row["method"] for row in panel):
                method_rows = (row for row in panel if row["method"] == method)
                heights = {(row["features"], row["subjects"]): row["error"] for row in method_rows}
                plot = plots.surface(heights, ("Features", "Subjects", "Error"), max_error)
                yield f"{method}, {caption}" if caption else method, plot


def _panels(rows: Sequence[ResultRow], *axes: str) -> list[tuple[str, list[ResultRow]]]:
    """Group the rows by the levels of the factors other than `axes`, and caption each group."""
    others = [factor for factor in varying_factors(rows) if factor not in axes]
    panels: dict[str, list[ResultRow]] = {}
    for row in rows:
        caption = ", ".join(f"{title(factor)} {row[factor]}" for factor in others)
        panels.setdefault(caption, []).append(row)
    return list(panels.items())
