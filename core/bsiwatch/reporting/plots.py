"""Plots as inline SVG, so that a report needs no script and is small enough for a bundle."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

# Okabe and Ito's colours. Each line also has its own dashes, so that colour is never the only cue.
_COLOURS = ("#0b3c5d", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#52606d", "#0072b2")
_DASHES = ("", "7 3", "2 3", "9 3 2 3", "4 4", "1 5", "14 3", "6 2 1 2 1 2", "3 7")
_LEVEL_MARKERS = {
    "low": ("#0072b2", "▼"),
    "middle": ("#9aa5b1", "●"),
    "high": ("#d55e00", "▲"),
    "missing": ("#52606d", "○"),
}
_WIDTH = 440
_ROW_HEIGHT = 23


class _Axis(NamedTuple):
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


def _svg(title: str, height: float, parts: Sequence[Markup]) -> Markup:
    box = f"0 0 {_WIDTH} {height}"
    return _tag("svg", Markup("").join(parts), viewBox=box, role="img", aria_label=title)


def _bottom_axis(x: _Axis, top: float, bottom: float, label: str) -> list[Markup]:
    parts = [_tag("text", label, x=(x.start + x.end) / 2, y=bottom + 34, text_anchor="middle")]
    for tick in x.ticks:
        parts.append(_tag("path", d=f"M{x.at(tick)} {top}V{bottom}", stroke="#e4e7eb"))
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
    """The first series is the model's, unless all are `equals`. Points below `floor` are left out.

    A point is x and y, and perhaps the two ends of an interval for y.
    """
    series = {name: [p for p in points if p[1] >= floor] for name, points in series.items()}
    xs, ys = ([p[n] for points in series.values() for p in points] or [1.0] for n in (0, 1))
    ys += [p[-1] for points in series.values() for p in points]
    x = _fit_axis(0, max(xs + ys * diagonal), 58, _WIDTH - 14)
    y = _fit_axis(floor, max(ys + xs * diagonal), 290, 10)
    parts = _bottom_axis(x, 10, 290, x_label)
    parts.append(
        _tag("text", y_label, transform="translate(12 150) rotate(-90)", text_anchor="middle")
    )
    for tick in y.ticks:
        parts.append(
            _tag("path", d=f"M58 {y.at(tick)}H{x.end}", stroke="#e4e7eb" if tick else "#9aa5b1")
        )
        parts.append(_tag("text", f"{tick:g}", x=52, y=y.at(tick) + 4, text_anchor="end"))
    if diagonal:
        parts.append(_tag("path", d=f"M58 290L{x.end} 10", stroke="#9aa5b1"))
    for n, (name, points) in reversed(list(enumerate(series.items()))):
        colour = _COLOURS[n % len(_COLOURS)]
        dashes = _DASHES[n % len(_DASHES)]
        pen = {"stroke": colour, "stroke_dasharray": dashes, "fill": "none"}
        pen["stroke_width"] = "1.6" if n or equals else "2.6"
        places = [(x.at(point[0]), y.at(point[1])) for point in points]
        parts.append(_tag("polyline", points=" ".join(f"{a},{b}" for a, b in places), **pen))
        if len(points) <= 10:
            parts += [_tag("circle", cx=a, cy=b, r=3.5, fill=colour) for a, b in places]
        for at, _, low, high in (point for point in points if len(point) == 4):
            bar = f"M{x.at(at) - 3} {y.at(max(low, floor))}h6h-3V{y.at(high)}h-3h6"
            parts.append(_tag("path", d=bar, stroke=colour, fill="none"))
        left = 40 + n % 2 * 195
        top = 346 + n // 2 * 18
        parts += [
            _tag("path", d=f"M{left} {top}h26", **pen),
            _tag("text", name, x=left + 32, y=top + 4),
        ]
    return _svg(f"{y_label} against {x_label}", 342 + (len(series) + 1) // 2 * 18, parts)


def _row_axes(summary: Sequence[Mapping[str, Any]], x: _Axis, label: str) -> list[Markup]:
    names = (each["variable"] for each in summary)
    parts = [
        _tag("text", name, x=104, y=(n + 0.5) * _ROW_HEIGHT + 4, text_anchor="end")
        for n, name in enumerate(names)
    ]
    return parts + _bottom_axis(x, 0, len(summary) * _ROW_HEIGHT, label)


def bars(summary: Sequence[Mapping[str, Any]]) -> Markup:
    x = _fit_axis(0, max(row["mean_absolute"] for row in summary), 112, _WIDTH - 14)
    parts = _row_axes(summary, x, "Mean absolute SHAP value (logit)")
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
    every = [0, *(value for each in summary for own in each["quantiles"].values() for value in own)]
    x = _fit_axis(min(every), max(every), 112, _WIDTH - 14)
    bottom = len(summary) * _ROW_HEIGHT
    parts = _row_axes(summary, x, "SHAP value (logit)")
    for n, each in enumerate(summary):
        stacked: Counter[int] = Counter()
        for level, values in each["quantiles"].items():
            for value in values:
                stacked[column := round(x.at(value) / 4)] += 1
                lift = (stacked[column] // 2 * 2.3 % 9) * (-1) ** stacked[column]
                place = {"x": x.at(value) - 2.5, "y": round((n + 0.5) * _ROW_HEIGHT + 2 + lift, 1)}
                parts.append(
                    _tag(
                        "text",
                        _LEVEL_MARKERS[level][1],
                        fill=_LEVEL_MARKERS[level][0],
                        font_size=6,
                        **place,
                    )
                )
    for n, (level, (colour, mark)) in enumerate(_LEVEL_MARKERS.items()):
        parts.append(_tag("text", f"{mark} {level}", x=112 + 76 * n, y=bottom + 54, fill=colour))
    return _svg("SHAP values by each variable's latest value", bottom + 62, parts)


def gaps(rows: Mapping[str, Sequence[float]], label: str) -> Markup:
    """Each row is a difference and its interval's ends. One that may be zero has a hollow mark."""
    values = [0, *(value for row in rows.values() for value in row)]
    x = _fit_axis(min(values), max(values), 112, _WIDTH - 14)
    bottom = len(rows) * _ROW_HEIGHT
    parts = _row_axes([{"variable": name} for name in rows], x, label)
    parts.append(_tag("path", d=f"M{x.at(0)} 0V{bottom}", stroke="#52606d"))
    for index, (value, low, high) in enumerate(rows.values()):
        pen = {"stroke": _COLOURS[0], "stroke_width": 1.6}
        y = (index + 0.5) * _ROW_HEIGHT
        fill = "#fff" if low <= 0 <= high else _COLOURS[0]
        parts.append(_tag("path", d=f"M{x.at(low)} {y}H{x.at(high)}", **pen))
        parts.append(_tag("circle", cx=x.at(value), cy=y, r=4, fill=fill, **pen))
    return _svg(label, bottom + 42, parts)


def surface(
    heights: Mapping[tuple[float, float], float], labels: tuple[str, str, str], top: float
) -> Markup:
    """A full grid of heights up to `top`. Its levels are evenly spaced, the lowest furthest."""
    xs, ys = (sorted({point[axis] for point in heights}) for axis in (0, 1))
    z = _fit_axis(0, top, 0, 150)

    def at(i: float, j: float, height: float = 0) -> tuple[float, float]:
        across = i / (len(xs) - 1)
        along = j / (len(ys) - 1)
        left = round(230 + 160 * (along - across), 1)
        return left, round(165 + 62 * (across + along) - z.at(height), 1)

    def path(*corners: tuple[float, float], **pen: object) -> Markup:
        points = " ".join(f"{a},{b}" for a, b in corners)
        return _tag("polyline", points=points, **{"fill": "none", "stroke": "#e4e7eb"} | pen)

    def text(label: object, position: tuple[float, float], right: float, down: float) -> Markup:
        anchor = "end" if right < 0 else "start"
        return _tag("text", label, x=position[0] + right, y=position[1] + down, text_anchor=anchor)

    last_x = len(xs) - 1
    last_y = len(ys) - 1
    parts = []
    for tick in z.ticks:
        parts.append(path(at(last_x, 0, tick), at(0, 0, tick), at(0, last_y, tick)))
        parts.append(text(f"{tick:g}", at(last_x, 0, tick), -6, 0))
    for i, x in enumerate(xs):
        parts += [path(at(i, 0), at(i, last_y)), text(f"{x:g}", at(i, last_y), 6, 14)]
    for j, y in enumerate(ys):
        parts += [path(at(0, j), at(last_x, j)), text(f"{y:g}", at(last_x, j), -6, 14)]
    # Far tiles first, so that near ones cover them.
    for i, j in sorted(itertools.product(range(last_x), range(last_y)), key=sum):
        ring = [(i, j), (i + 1, j), (i + 1, j + 1), (i, j + 1), (i, j)]
        corner_heights = [heights[xs[a], ys[b]] for a, b in ring]
        shade = f"hsl(204 62% {92 - 62 * sum(corner_heights[1:]) / 4 / z.ticks[-1]:.0f}%)"
        corners = (at(a, b, height) for (a, b), height in zip(ring, corner_heights, strict=True))
        parts.append(path(*corners, fill=shade, stroke=_COLOURS[0], stroke_width=0.7))
    parts += [
        text(labels[0], at(last_x / 2, last_y), 20, 38),
        text(labels[1], at(last_x, last_y / 2), -20, 38),
        text(labels[2], at(last_x, 0, z.ticks[-1]), -6, -18),
    ]
    return _svg(f"{labels[2]} against {labels[0]} and {labels[1]}", 315, parts)
