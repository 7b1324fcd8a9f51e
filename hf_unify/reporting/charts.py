"""Small SVG charts that need no script or file beside them. The templates escape all text."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 408, 30, 230
_MOST_POINTS = 1500

Points = Sequence[tuple[float, float]]


def render(template: str, **values: Any) -> Markup:
    return Markup(_TEMPLATES.get_template(f"{template}.jinja").render(**values))


@dataclass
class _Axis:
    """Round ticks that enclose some values, laid between two pixel positions."""

    ticks: list[float]
    begin: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], begin: float, end: float) -> _Axis:
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        return cls([step * at for at in range(first, max(first + 1, math.ceil(high / step)) + 1)], begin, end)

    def place(self, value: float) -> float:
        return round(
            self.begin + (self.end - self.begin) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 1
        )


def chart(
    title: str, x_name: str, series: Mapping[str, Points], scatter: bool = False, kept: int | None = None
) -> Markup:
    """A line for each series, or a scatter with the diagonal on which x equals y. Nothing without points.

    `kept` is a step to mark.
    """
    finite = {name: [point for point in points if all(map(math.isfinite, point))] for name, points in series.items()}
    thinned = {name: points[:: -(-len(points) // _MOST_POINTS)] for name, points in finite.items() if points}
    if not thinned:
        return Markup()
    xs, ys = zip(*(point for points in thinned.values() for point in points), strict=True)
    x, y = (
        _Axis.around(xs + ys * scatter + (() if kept is None else (kept,)), _LEFT, _RIGHT),
        _Axis.around(ys + xs * scatter, _BOTTOM, _TOP),
    )
    drawn = [
        {"name": name, "colour": _COLOURS[at % len(_COLOURS)], "dashed": at >= len(_COLOURS)}
        | {"points": [(x.place(a), y.place(b)) for a, b in points]}
        for at, (name, points) in enumerate(thinned.items())
    ]
    return render("chart.svg", title=title, x_name=x_name, x=x, y=y, series=drawn, scatter=scatter, kept=kept)


def confusion_matrix(labels: Sequence[str], counts: np.ndarray) -> Markup:
    """`counts` (true, predicted). A cell's shade is its share of its row; only filled cells are drawn."""
    size = 44 if len(labels) <= 12 else 11
    cells = [
        (row, column, int(counts[row, column]), counts[row, column] / counts[row].sum())
        for row, column in zip(*np.nonzero(counts), strict=True)
    ]
    shown = [label if len(label) <= 30 else f"{label[:29]}…" for label in labels]
    margin = 24 + max(map(len, shown)) * (8 if size > 11 else 6)
    return render("confusion.svg", labels=labels, shown=shown, cells=cells, size=size, margin=margin)
