"""A sweep's curves as SVG: each cell's mean, in a band from its lowest seed to its highest."""

import math
from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment

from turngym.cli.sweep.results import AXES, Json, aligned, curves_of
from turngym.cli.sweep.tables import curve_source

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 720, 60, 680, 16, 320
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
DASHES = ("none", "6 3", "2 3")


def draw(summary: Json, axis: str) -> str:
    cells = [(cell["label"], *aligned(curves, axis)) for cell in summary["cells"] if (curves := curves_of(cell))]
    across = ticks(0, max((places[-1] for _, places, _ in cells), default=0) or 1)
    up = ticks(min((each.min() for *_, each in cells), default=0), max((each.max() for *_, each in cells), default=1))

    def x(value: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * value / across[-1], 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - up[0]) / (up[-1] - up[0]), 1)

    def points(places: Iterable[float], values: Iterable[float]) -> str:
        return " ".join(f"{x(place)},{y(value)}" for place, value in zip(places, values, strict=True))

    lines = [
        {
            "label": "".join(filter(str.isprintable, label)),
            "mean": points(places, values.mean(0)),
            "band": f"{points(places, values.min(0))} {points(places[::-1], values.max(0)[::-1])}",
            "colour": COLOURS[number % len(COLOURS)],
            "dashes": DASHES[number // len(COLOURS) % len(DASHES)],
        }
        for number, (label, places, values) in enumerate(cells)
    ]
    is_rate = summary["curve_metric"] == "success_rate"
    template = Environment(autoescape=True).from_string(files("turngym.cli.sweep").joinpath("curves.jinja").read_text())
    return template.render(
        lines=lines,
        width=max([WIDTH, *(LEFT + 40 + 8 * len(label) for label, *_ in cells)]),
        box=(LEFT, RIGHT, TOP, BOTTOM),
        across=[(x(each), f"{each:,.10g}") for each in across],
        up=[(y(each), f"{100 * each:.4g}%" if is_rate else f"{each:.4g}") for each in up],
        x_title=AXES[axis],
        y_title=f"{'Success' if is_rate else 'Mean reward'} {curve_source(summary)}",
    )


def ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range."""
    span = high - low if high - low > 1e-9 else max(abs(high), 1.0) / 10
    unit = 10 ** math.floor(math.log10(span / 5))
    step = next(unit * each for each in (1, 2, 5, 10) if span / (unit * each) <= 6)
    first = math.floor(low / step + 1e-9)
    return [step * number for number in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
