"""The page's plots, each an SVG image in a `data:` address."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style, ticker
from matplotlib.figure import Figure

from rnnlab.run.report.curves import Curve, read_curves
from rnnlab.run.report.ranking import Comparison, Point
from rnnlab.run.report.table import NOTHING, differing_keys, headings, printable, show

# Okabe and Ito's colours, which readers with colour blindness tell apart too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#aab1bb"

_MOST_STEPS = 200  # of one curve
_MOST_SETTINGS = 24
_LONGEST_LABEL = 24
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rnnlab",
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#eceef1",
    **{
        f"{axis}tick.{part}": value
        for axis in "xy"
        for part, value in {"color": GREY, "labelcolor": "#444b55"}.items()
    },
}


class Plot(NamedTuple):
    caption: str
    image: str


def colour(point: Point) -> str:
    return COLOURS[point.rank - 1] if point.rank and point.rank <= len(COLOURS) else GREY


def curve_plots(comparison: Comparison) -> list[Plot]:
    tags = [comparison.metric, "train/loss"]
    curves = {run.folder: read_curves(run.folder, tags) for run in comparison.runs}
    plots = []
    for tag in tags:
        lines = [
            (point, _over_seeds(seeds))
            for point in reversed(comparison.points)
            if (seeds := [c for run in point.counted if (c := curves[run.folder][tag])])
        ]
        if lines:
            with _styled():
                plots.append(Plot(printable(tag), _curves(lines, tag)))
    return plots


def setting_plots(comparison: Comparison) -> list[Plot]:
    keys, plots = differing_keys(comparison.points), []
    for key, heading in zip(keys[:_MOST_SETTINGS], headings(keys), strict=False):
        values = [point.settings.get(key, NOTHING) for point in comparison.ranked]
        if len(set(map(show, values))) > 1:
            with _styled():
                plots.append(Plot(printable(key), _scores(comparison, heading, values)))
    return plots


def _over_seeds(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """The steps that all seeds have, and `[seeds, steps]` values. Long curves go by averages."""
    steps = sorted(set(curves[0]).intersection(*curves))
    if not steps:  # they validated by the clock
        curves, steps = curves[:1], sorted(curves[0])
    table = np.array([steps, *([curve[step] for step in steps] for curve in curves)])
    starts = np.arange(0, len(steps), -(-len(steps) // _MOST_STEPS))
    table = np.add.reduceat(table, starts, axis=1) / np.diff([*starts, len(steps)])
    return table[0], table[1:]


def _curves(lines: Sequence[tuple[Point, tuple[np.ndarray, np.ndarray]]], tag: str) -> str:
    axes = _axes(5.2, 3.3, "step", printable(tag))
    for point, (steps, values) in lines:
        tint = colour(point)
        stands_out = tint != GREY
        axes.plot(
            steps,
            values.mean(axis=0),
            color=tint,
            linewidth=1.6 if stands_out else 0.8,
            linestyle="-" if point.rank else "--",
            marker="o" if len(steps) <= (12 if stands_out else 1) else "",
            markersize=3,
        )
        if stands_out and len(values) > 1:
            axes.fill_between(steps, *np.sort(values, 0)[[0, -1]], color=tint, alpha=0.15, lw=0)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    _fit_scale(axes, "y", np.concatenate([values.ravel() for _, (_, values) in lines]), 10)
    return _image(axes)


def _scores(comparison: Comparison, heading: str, values: Sequence[Any]) -> str:
    scores = [score for point in comparison.ranked if (score := point.score(comparison.metric))]
    means, margins = np.array([(s.mean, s.margin or np.nan) for s in scores]).T
    tints, metric = list(map(colour, comparison.ranked)), printable(comparison.metric)
    if all(type(value) in (int, float) for value in values):
        axes = _axes(3.6, 2.7, heading, metric)
        places = np.array(values, float)
        axes.vlines(places, means - margins, means + margins, tints, linewidth=1)
        axes.scatter(places[::-1], means[::-1], 22, tints[::-1], zorder=3)
        _fit_scale(axes, "x", places, 20)
        _fit_scale(axes, "y", means, 10)
        if len(ticks := sorted(set(values))) <= 6 and _spread_out(axes, ticks):
            axes.set_xticks(ticks, list(map(show, ticks)))
        return _image(axes)
    # Names read best down the side. Points that share one lie a little apart.
    labels = list(map(show, values))
    names = list(dict.fromkeys(labels))
    places = np.array([names.index(label) for label in labels], float)
    for row in range(len(names)):
        members = places == row
        places[members] += np.linspace(-0.3, 0.3, members.sum() + 2)[1:-1]
    axes = _axes(3.6, max(2.7, 0.2 * len(names)), metric, "")
    axes.hlines(places, means - margins, means + margins, tints, linewidth=1)
    axes.scatter(means[::-1], places[::-1], 22, tints[::-1], zorder=3)
    short = [n if len(n) <= _LONGEST_LABEL else f"…{n[1 - _LONGEST_LABEL :]}" for n in names]
    axes.set_yticks(range(len(names)), short)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
    _fit_scale(axes, "x", means, 10)
    return _image(axes)


def _spread_out(axes: Any, ticks: Sequence[float]) -> bool:
    gaps = np.diff(axes.xaxis.get_transform().transform(np.array(ticks, float)))
    return bool(gaps.min() > gaps.sum() / 8)


def _fit_scale(axes: Any, name: str, values: np.ndarray, ratio: float) -> None:
    """Logarithmic, if the values span more than `ratio`."""
    if values.min() > 0 and values.max() > ratio * values.min():
        getattr(axes, f"set_{name}scale")("log")
        axis = getattr(axes, f"{name}axis")
        if values.max() < 100 * values.min():
            axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
        axis.set_major_formatter("{x:g}")  # the default writes mathematics, which is turned off
        axis.set_minor_locator(ticker.NullLocator())


@contextmanager
def _styled() -> Iterator[None]:
    # A glyph that matplotlib's font lacks does not matter: the browser draws the text.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield


def _axes(width: float, height: float, across: str, up: str) -> Any:
    return Figure((width, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)


def _image(axes: Any) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
