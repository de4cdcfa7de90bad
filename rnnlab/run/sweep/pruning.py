"""Giving up on a trial whose validation scores trail those of the best points so far."""

import json
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from rnnlab.run.sweep.record import Direction
from rnnlab.run.sweep.search import Search

CURVE = "curve.json"

Bar = list[tuple[float, float] | None]
"""For each validation, the worst and the best of what the leading points had reached by then."""


def read_curve(folder: Path) -> dict[int, float]:
    """A trial's score at each validation, by step."""
    if not (folder / CURVE).exists():
        return {}
    scores = json.loads((folder / CURVE).read_bytes())
    return {int(step): score for step, score in scores.items() if score is not None}


def set_bar(curves: Sequence[Sequence[float]], search: Search) -> Bar:
    """From the curves of the finished points, of which the best `search.leaders` count.

    It is set before a trial starts, which therefore needs no link to the sweep or its storage.
    Validations are counted, not steps, so that points with other batch sizes meet epoch by epoch.
    """
    is_low = search.goal() == "minimize"
    better, worse = (min, max) if is_low else (max, min)
    leaders = sorted(filter(None, curves), key=better, reverse=not is_low)[: search.leaders]
    if len(leaders) < search.leaders:
        return []
    # Past the end of a leader's curve, as after early stopping, nothing is pruned.
    columns = zip(*(accumulate(curve, better) for curve in leaders), strict=False)
    return [None if n < search.warmup else (worse(c), better(c)) for n, c in enumerate(columns)]


def trails(curve: Sequence[float], bar: Bar, direction: Direction) -> bool:
    """Whether a trial is now behind all the leaders, and has never been ahead of them all.

    One that has led is spared: under a falling learning rate, the eventual best often starts
    first, lags midway, and recovers only at the end.
    """
    sign = 1 if direction == "minimize" else -1
    reached = list(accumulate((sign * score for score in curve), min))
    has_led = any(mark and own < sign * mark[1] for own, mark in zip(reached, bar, strict=False))
    now = bar[len(curve) - 1] if len(curve) <= len(bar) else None
    return now is not None and reached[-1] > sign * now[0] and not has_led
