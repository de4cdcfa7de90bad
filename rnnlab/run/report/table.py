"""A comparison in words and figures, for the terminal and the page alike."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from rnnlab.run.report.ranking import Comparison, Estimate, Point

_LONGEST_HEADING = 24
NOTHING = "-"


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_number: bool = True
    key: str | None = None
    """The whole name of the setting that it shows."""


def printable(text: Any) -> str:
    """On one line, and with no control character for a terminal to act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def spell(value: Any) -> str:
    """As in YAML."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def show(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else printable(spell(value))


def differing_keys(points: Sequence[Point]) -> list[str]:
    """A block that some points lack altogether shows as its type, and whatever varies within it."""
    known = [point.settings for point in points if any(run.config for run in point.runs)]
    keys = []
    for key in dict.fromkeys(key for point in points for key in point.settings):
        values = {spell(point.settings[key]) for point in points if key in point.settings}
        lacking = [settings for settings in known if key not in settings]
        owner = key.removesuffix(".type").rpartition(".")[0]
        prefix = f"{owner}." if owner.startswith("model.") else ""
        if len(values) > 1 or any(k.startswith(prefix) for settings in lacking for k in settings):
            keys.append(key)
    return keys or [key for point in points if not known for key in point.settings]


def headings(keys: Sequence[str]) -> list[str]:
    """Each key, or if it is long, the shortest end of it that tells it from the others."""

    def heading(key: str) -> str:
        words = key.split(".")
        for start in range(len(words) - 2, 0, -1) if len(key) > _LONGEST_HEADING else ():
            end = ".".join(words[start:])
            if sum(f".{other}".endswith(f".{end}") for other in keys) == 1:
                return end
        return key

    return [printable(heading(key)) for key in keys]


def columns(comparison: Comparison, metrics: Sequence[str]) -> list[Column]:
    points, keys = comparison.points, differing_keys(comparison.points)
    found = [Column("rank", [str(point.rank or NOTHING) for point in points])]
    for key, heading in zip(keys, headings(keys), strict=True):
        values = [point.settings.get(key, NOTHING) for point in points]
        is_number = any(type(value) in (int, float) for value in values)
        found.append(Column(heading, list(map(show, values)), is_number, key))
    for name in metrics:
        found.append(Column(printable(name), _scores([point.score(name) for point in points])))
    return [
        *found,
        Column("seeds", [str(len(point.finished)) for point in points]),
        Column("parameters", [f"{p.parameters:,}" if p.parameters else NOTHING for p in points]),
        Column("time", [duration(point.seconds) for point in points]),
        Column("status", list(map(status, points)), is_number=False),
        Column("folder", [printable(point.counted[0].folder) for point in points], False),
    ]


def _scores(scores: Sequence[Estimate | None]) -> list[str]:
    """With the decimals that give the column's usual score four digits, or five past one."""
    sizes = sorted(abs(score.mean) for score in scores if score and score.mean) or [1]
    decimals = max(4 - max(math.floor(math.log10(sizes[len(sizes) // 2])), -12), 0)
    decimals -= sizes[len(sizes) // 2] < 1

    def number(value: float) -> str:
        return f"{value:.{decimals}f}" if abs(value) < 1e7 else f"{value:.3e}"

    return [
        " ± ".join(number(part) for part in score if part is not None) if score else NOTHING
        for score in scores
    ]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.1f} s"


def status(point: Point) -> str:
    counts = point.states - Counter(finished=len(point.runs))
    counts["repeated"] = len(point.runs) - len(point.counted)
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "ok"


def title(comparison: Comparison) -> str:
    problem = comparison.problem
    return printable(problem.get("task.type", "runs that never began"))


def problem_settings(comparison: Comparison) -> list[str]:
    pairs = comparison.problem.items()
    return [f"{printable(key)}={show(value)}" for key, value in pairs if key != "task.type"]


def summary(comparison: Comparison) -> str:
    states = Counter(run.state for run in comparison.runs)
    total = states.total()
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    better = "lower" if comparison.direction == "minimize" else "higher"
    ranking = f"Ranked by {printable(comparison.metric)}; {better} is better."
    return f"{total} run{'s' * (total > 1)}: {counts}. {ranking}"


def notes(comparison: Comparison) -> list[str]:
    """What a reader needs so as not to take more from the table than it shows."""
    found, metric = [], comparison.metric
    scores = [score for point in comparison.ranked if (score := point.score(metric))]
    if any(len(point.finished) > 1 for point in comparison.points):
        found.append("± gives the 95% confidence interval of the mean over seeds (Student's t).")
    if len(scores) > 1:
        (first, reach), (second, other_reach) = scores[:2]
        if reach is None or other_reach is None:
            found.append("With one seed, a small lead may be chance.")
        elif abs(first - second) <= reach + other_reach:
            found.append("The intervals of the first two overlap, so their order may be chance.")
    if len(scores) < len(comparison.points):
        found.append(f"A row has a rank once all its seeds have finished with a {metric}.")
    if any(len(point.counted) < len(point.runs) for point in comparison.points):
        found.append("A seed that was run again counts once.")
    return list(map(printable, found))


def failures(comparison: Comparison) -> list[tuple[str, str]]:
    """The folder and the cause of each."""
    failed = (run for run in comparison.runs if run.state == "failed")
    return [(printable(r.folder), printable((r.error or "").partition("\n")[0])) for r in failed]
