"""Giving up on a trial whose validation scores trail those of the points that finished."""

import json
from collections.abc import Sequence
from itertools import accumulate, takewhile, zip_longest
from pathlib import Path
from statistics import median

from rnnlab.run.sweep.search import Search

CURVE = "curve.json"

Bar = list[float | None]
"""The score that a trial must have reached by each of its validations."""


def read_curve(folder: Path) -> dict[int, float]:
    """A trial's score at each validation, by step."""
    if not (folder / CURVE).exists():
        return {}
    scores = json.loads((folder / CURVE).read_bytes())
    return {int(step): score for step, score in scores.items() if score is not None}


def set_bar(curves: Sequence[Sequence[float]], search: Search) -> Bar:
    """The median of the finished points' best scores so far, where enough of them got that far.

    It is set before a trial starts, which therefore needs no link to the sweep or its storage.
    Validations are counted, not steps, so that points with other batch sizes meet epoch by epoch.
    """
    better = min if search.goal() == "minimize" else max
    columns = zip_longest(*(accumulate(curve, better) for curve in curves))
    reached = ([score for score in column if score is not None] for column in columns)
    enough = takewhile(lambda scores: len(scores) >= search.startup, reached)
    return [None if n < search.warmup else median(scores) for n, scores in enumerate(enough)]


def trails(curve: Sequence[float], bar: Bar, direction: str) -> bool:
    needed = bar[len(curve) - 1] if len(curve) <= len(bar) else None
    if needed is None:
        return False
    return min(curve) > needed if direction == "minimize" else max(curve) < needed
