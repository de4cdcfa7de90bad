"""The CSV files: whole keys, full precision, and a number in a column of its own."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from rnnlab.run.report.ranking import Comparison, Point
from rnnlab.run.report.table import differing_keys, spell

Row = dict[str, Any]


def points_csv(comparisons: Sequence[Comparison]) -> str:
    rows = []
    for comparison, point, row in _rows(comparisons):
        for name in comparison.metrics():
            row[name], row[f"{name}_ci95"] = point.score(name) or (None, None)
        others = {state: point.states[state] for state in ("failed", "pruned", "unfinished")}
        costs = {"parameters": point.parameters, "seconds": point.seconds}
        folder = {"folder": str(point.counted[0].folder)}
        rows.append(row | {"seeds": len(point.finished)} | costs | others | folder)
    return _csv(rows)


def runs_csv(comparisons: Sequence[Comparison]) -> str:
    return _csv(
        [
            row
            | {"seed": run.seed, "state": run.state}
            | {name: run.metrics.get(name) for name in comparison.metrics()}
            | {"parameters": run.parameters, "seconds": run.seconds}
            | {"error": run.error, "folder": str(run.folder)}
            for comparison, point, row in _rows(comparisons)
            for run in point.runs
        ]
    )


def _rows(comparisons: Sequence[Comparison]) -> list[tuple[Comparison, Point, Row]]:
    """With several comparisons, the settings that tell those apart are columns too."""
    problems = [comparison.problem for comparison in comparisons]
    apart = [k for p in problems for k in p if any(o.get(k) != p[k] for o in problems)]
    keys = [*apart, *(key for c in comparisons for key in differing_keys(c.points))]
    return [
        (
            comparison,
            point,
            ({"comparison": number} if len(comparisons) > 1 else {})
            | {"rank": point.rank}
            | {key: (comparison.problem | point.settings).get(key) for key in keys},
        )
        for number, comparison in enumerate(comparisons, 1)
        for point in comparison.points
    ]


def _csv(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(text).writerows([_cell(value) for value in line] for line in lines)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if value is None or type(value) in (int, float):
        return value
    text = spell(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
