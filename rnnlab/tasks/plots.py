"""The figures of the tasks that read tables. Users' text is never read as mathematics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.figure import Figure

_MOST_LABELS = 25


def confusion_figure(counts: np.ndarray, labels: Sequence[str]) -> Figure:
    """Shaded by the share of each true label. Of many labels, the most frequent are shown."""
    totals = counts.sum(1)
    kept = np.sort(np.argsort(-totals, kind="stable")[:_MOST_LABELS])
    counts = counts[np.ix_(kept, kept)]
    shares = counts / np.maximum(totals[kept], 1)[:, None]
    side = 3.5 + 0.35 * len(kept)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the true label")
    names, ticks = [_shorten(labels[index], 24) for index in kept], range(len(kept))
    axes.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(ticks, names, parse_math=False)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]}", color=colour, ha="center", va="center")
    part = f"; the {len(kept)} most frequent of {len(labels)} labels" * (len(kept) < len(labels))
    axes.set(xlabel="predicted", ylabel="true", title=f"{totals.sum():,} texts{part}")
    return figure


class Forecast(NamedTuple):
    name: str
    times: np.ndarray
    actual: np.ndarray
    starts: np.ndarray
    """Where in `times` each row of `values` begins."""
    values: np.ndarray


def forecast_figure(forecasts: Sequence[Forecast], split: str) -> Figure:
    figure = Figure((10, 1 + 2.2 * len(forecasts)), layout="constrained")
    horizon = forecasts[0].values.shape[1]
    for axes, (name, times, actual, starts, values) in zip(
        figure.subplots(len(forecasts), squeeze=False)[:, 0], forecasts, strict=True
    ):
        predicted, naive = np.full((2, len(times)), np.nan)
        for start, row in zip(starts, values, strict=True):
            predicted[start : start + horizon] = row
            before = actual[:start][~np.isnan(actual[:start])]
            naive[start : start + horizon] = before[-1] if len(before) else np.nan
            if len(starts) <= 12:
                axes.axvline(times[start], color="0.85", linewidth=0.8)
        axes.plot(times, actual, color="0.25", linewidth=1, label="actual")
        axes.plot(times, naive, ":", color="C0", drawstyle="steps-post", label="last value")
        axes.plot(times, predicted, color="C1", label="forecast")
        axes.set_title(_shorten(name, 80), loc="left", fontsize=10, parse_math=False)
        if times.dtype.kind == "M":
            axes.xaxis.set_major_formatter(
                dates.ConciseDateFormatter(axes.xaxis.get_major_locator())
            )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"The last {split} windows, each {horizon} step(s) ahead")
    return figure


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
