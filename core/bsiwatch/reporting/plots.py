"""Plots as inline SVG, so that a report needs no script and is small enough for a bundle."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

# The palette is Okabe and Ito's. Each line also has its own dashes, so colour is not the only cue.
_COLOURS = ("#0b3c5d", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#52606d", "#0072b2")
_DASHES = ("", "7 3", "2 3", "9 3 2 3", "4 4", "1 5", "14 3", "6 2 1 2 1 2", "3 7")
_LEVEL_MARKERS = {
    "low": ("#0072b2", "▼"),
    "middle": ("#9aa5b1", "●"),
    "high": ("#d55e00", "▲"),
    "missing": ("#52606d", "○"),
}
_GRID_COLOUR = "#e4e7eb"
_AXIS_COLOUR = "#9aa5b1"
_WIDTH = 440
_ROW_HEIGHT = 23


class _Axis(NamedTuple):
    """A linear scale from the range of `ticks` to the pixels from `start` to `end`."""

    ticks: list[float]
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def _fit_axis(low: float, high: float, start: float, end: float) -> _Axis:
    span = high - low or 1
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(factor * power for factor in (1, 2, 5, 10) if span / (factor * power) <= 6)
    first = math.floor(low / step + 1e-9)
    last = math.ceil((low + span) / step - 1e-9)
    return _Axis([round(index * step, 10) for index in range(first, last + 1)], start, end)


def _tag(name: str, text: object = "", **attributes: object) -> Markup:
    pairs = (
        Markup('{}="{}"').format(key.replace("_", "-"), value) for key, value in attributes.items()
    )
    return Markup("<{0} {1}>{2}</{0}>").format(name, Markup(" ").join(pairs), text)


def _polyline(pixels: Iterable[tuple[float, float]], **style: object) -> Markup:
    return _tag("polyline", points=" ".join(f"{x},{y}" for x, y in pixels), **style)


def _svg(title: str, height: float, parts: Sequence[Markup]) -> Markup:
    box = f"0 0 {_WIDTH} {height}"
    return _tag("svg", Markup("").join(parts), viewBox=box, role="img", aria_label=title)


def _bottom_axis(x: _Axis, top: float, bottom: float, label: str) -> list[Markup]:
    parts = [_tag("text", label, x=(x.start + x.end) / 2, y=bottom + 34, text_anchor="middle")]
    for tick in x.ticks:
        parts.append(_tag("path", d=f"M{x.at(tick)} {top}V{bottom}", stroke=_GRID_COLOUR))
        parts.append(_tag("text", f"{tick:g}", x=x.at(tick), y=bottom + 16, text_anchor="middle"))
    return parts


def lines(
    series: Mapping[str, Sequence[Sequence[float]]],
    x_label: str,
    y_label: str,
    diagonal: bool = False,
    floor: float = 0,
    equals: bool = False,
) -> Markup:
    """Draw a line chart. The first series is bold, unless `equals` is set.

    A point is (x, y), or (x, y, low, high) with an error bar. Points below `floor` are dropped.
    """
    series = {
        name: [point for point in points if point[1] >= floor] for name, points in series.items()
    }
    all_points = [point for points in series.values() for point in points]
    x_max = max((point[0] for point in all_points), default=1.0)
    y_max = max((max(point[1], point[-1]) for point in all_points), default=1.0)
    if diagonal:
        x_max = max(x_max, y_max)
        y_max = x_max
    x = _fit_axis(0, x_max, 58, _WIDTH - 14)
    y = _fit_axis(floor, y_max, 290, 10)
    parts = _bottom_axis(x, 10, 290, x_label)
    parts.append(
        _tag("text", y_label, transform="translate(12 150) rotate(-90)", text_anchor="middle")
    )
    for tick in y.ticks:
        colour = _GRID_COLOUR if tick else _AXIS_COLOUR
        parts.append(_tag("path", d=f"M58 {y.at(tick)}H{x.end}", stroke=colour))
        parts.append(_tag("text", f"{tick:g}", x=52, y=y.at(tick) + 4, text_anchor="end"))
    if diagonal:
        parts.append(_tag("path", d=f"M58 290L{x.end} 10", stroke=_AXIS_COLOUR))
    # The first series is drawn last, so that it lies on top.
    for index, (name, points) in reversed(list(enumerate(series.items()))):
        colour = _COLOURS[index % len(_COLOURS)]
        style = {
            "stroke": colour,
            "stroke_dasharray": _DASHES[index % len(_DASHES)],
            "fill": "none",
            "stroke_width": "1.6" if index or equals else "2.6",
        }
        pixels = [(x.at(point[0]), y.at(point[1])) for point in points]
        parts.append(_polyline(pixels, **style))
        if len(points) <= 10:
            parts += [_tag("circle", cx=cx, cy=cy, r=3.5, fill=colour) for cx, cy in pixels]
        for x_value, _, low, high in (point for point in points if len(point) == 4):
            bar = f"M{x.at(x_value) - 3} {y.at(max(low, floor))}h6h-3V{y.at(high)}h-3h6"
            parts.append(_tag("path", d=bar, stroke=colour, fill="none"))
        legend_x = 40 + index % 2 * 195
        legend_y = 346 + index // 2 * 18
        parts.append(_tag("path", d=f"M{legend_x} {legend_y}h26", **style))
        parts.append(_tag("text", name, x=legend_x + 32, y=legend_y + 4))
    return _svg(f"{y_label} against {x_label}", 342 + (len(series) + 1) // 2 * 18, parts)


def _row_axes(names: Sequence[str], x: _Axis, label: str) -> list[Markup]:
    parts = [
        _tag("text", name, x=104, y=(index + 0.5) * _ROW_HEIGHT + 4, text_anchor="end")
        for index, name in enumerate(names)
    ]
    return parts + _bottom_axis(x, 0, len(names) * _ROW_HEIGHT, label)


def bars(summary: Sequence[Mapping[str, Any]]) -> Markup:
    x = _fit_axis(0, max(row["mean_absolute"] for row in summary), 112, _WIDTH - 14)
    parts = _row_axes([row["variable"] for row in summary], x, "Mean absolute SHAP value (logit)")
    for index, row in enumerate(summary):
        width = x.at(row["mean_absolute"]) - x.start
        parts.append(
            _tag(
                "rect",
                x=x.start,
                y=index * _ROW_HEIGHT + 4,
                width=width,
                height=_ROW_HEIGHT - 8,
                fill=_COLOURS[0],
            )
        )
    return _svg("Mean absolute SHAP value of each variable", len(summary) * _ROW_HEIGHT + 62, parts)


def beeswarm(summary: Sequence[Mapping[str, Any]]) -> Markup:
    """Draw each variable's attribution quantiles, from `attribution_summary`."""
    extent = [0]
    for row in summary:
        for values in row["quantiles"].values():
            extent += values
    x = _fit_axis(min(extent), max(extent), 112, _WIDTH - 14)
    bottom = len(summary) * _ROW_HEIGHT
    parts = _row_axes([row["variable"] for row in summary], x, "SHAP value (logit)")
    for index, row in enumerate(summary):
        stacked: Counter[int] = Counter()
        for level, values in row["quantiles"].items():
            colour, marker = _LEVEL_MARKERS[level]
            for value in values:
                # Markers in the same four pixels go alternately above and below the row's middle.
                column = round(x.at(value) / 4)
                stacked[column] += 1
                offset = (stacked[column] // 2 * 2.3 % 9) * (-1) ** stacked[column]
                left = x.at(value) - 2.5
                top = round((index + 0.5) * _ROW_HEIGHT + 2 + offset, 1)
                parts.append(_tag("text", marker, fill=colour, font_size=6, x=left, y=top))
    for index, (level, (colour, marker)) in enumerate(_LEVEL_MARKERS.items()):
        left = 112 + 76 * index
        parts.append(_tag("text", f"{marker} {level}", x=left, y=bottom + 54, fill=colour))
    return _svg("SHAP values by each variable's latest value", bottom + 62, parts)


def gaps(rows: Mapping[str, Sequence[float]], label: str) -> Markup:
    """Draw a forest plot of (difference, low, high) rows. An interval with zero in it is hollow."""
    values = [0, *(value for row in rows.values() for value in row)]
    x = _fit_axis(min(values), max(values), 112, _WIDTH - 14)
    bottom = len(rows) * _ROW_HEIGHT
    parts = _row_axes(list(rows), x, label)
    parts.append(_tag("path", d=f"M{x.at(0)} 0V{bottom}", stroke="#52606d"))
    for index, (value, low, high) in enumerate(rows.values()):
        style = {"stroke": _COLOURS[0], "stroke_width": 1.6}
        y = (index + 0.5) * _ROW_HEIGHT
        fill = "#fff" if low <= 0 <= high else _COLOURS[0]
        parts.append(_tag("path", d=f"M{x.at(low)} {y}H{x.at(high)}", **style))
        parts.append(_tag("circle", cx=x.at(value), cy=y, r=4, fill=fill, **style))
    return _svg(label, bottom + 42, parts)


def surface(
    heights: Mapping[tuple[float, float], float], labels: tuple[str, str, str], top: float
) -> Markup:
    """Draw a full (x, y) grid of heights as a surface, with a height axis up to `top`.

    The levels of x and y are evenly spaced, and the lowest are furthest from the viewer.
    """
    x_label, y_label, z_label = labels
    xs = sorted({x for x, _ in heights})
    ys = sorted({y for _, y in heights})
    last_x = len(xs) - 1
    last_y = len(ys) - 1
    z = _fit_axis(0, top, 0, 150)

    def project(i: float, j: float, height: float = 0) -> tuple[float, float]:
        across = i / last_x
        along = j / last_y
        left = round(230 + 160 * (along - across), 1)
        return left, round(165 + 62 * (across + along) - z.at(height), 1)

    def grid_line(*pixels: tuple[float, float]) -> Markup:
        return _polyline(pixels, fill="none", stroke=_GRID_COLOUR)

    def text(label: str, pixel: tuple[float, float], right: float, down: float) -> Markup:
        anchor = "end" if right < 0 else "start"
        return _tag("text", label, x=pixel[0] + right, y=pixel[1] + down, text_anchor=anchor)

    parts = []
    for tick in z.ticks:
        left_end = project(last_x, 0, tick)
        parts.append(grid_line(left_end, project(0, 0, tick), project(0, last_y, tick)))
        parts.append(text(f"{tick:g}", left_end, -6, 0))
    for i, x in enumerate(xs):
        parts.append(grid_line(project(i, 0), project(i, last_y)))
        parts.append(text(f"{x:g}", project(i, last_y), 6, 14))
    for j, y in enumerate(ys):
        parts.append(grid_line(project(0, j), project(last_x, j)))
        parts.append(text(f"{y:g}", project(last_x, j), -6, 14))
    # Far tiles are drawn first, so that near ones cover them.
    for i, j in sorted(itertools.product(range(last_x), range(last_y)), key=sum):
        outline = [(i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1), (i, j)]
        corners = [(column, row, heights[xs[column], ys[row]]) for column, row in outline]
        total_height = sum(height for _, _, height in corners[1:])
        shade = f"hsl(204 62% {92 - 62 * total_height / 4 / z.ticks[-1]:.0f}%)"
        pixels = [project(*corner) for corner in corners]
        parts.append(_polyline(pixels, fill=shade, stroke=_COLOURS[0], stroke_width=0.7))
    parts += [
        text(x_label, project(last_x / 2, last_y), 20, 38),
        text(y_label, project(last_x, last_y / 2), -20, 38),
        text(z_label, project(last_x, 0, z.ticks[-1]), -6, -18),
    ]
    return _svg(f"{z_label} against {x_label} and {y_label}", 315, parts)
