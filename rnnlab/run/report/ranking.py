"""Which runs repeat one another, which may be compared, and in what order they come.

A point is the runs that differ only in their seed. A comparison is the points that solve one task
on one set of data.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from rnnlab.registry import ConfigError, suggest
from rnnlab.run.report.runs import Run
from rnnlab.run.sweep.record import Direction
from rnnlab.run.sweep.search import Search

# These change how a model sees the data, and not what is scored. Any other key of `data` might, a
# user's own included, and so keeps runs apart.
_FREE_DATA_KEYS = {
    *("batch_size", "eval_batch_size", "unroll", "lookback", "train_examples", "test"),
    *("hash_bits", "min_ngram", "max_ngram", "scale", "lowercase", "inputs", "feature_columns"),
    *("max_length", "source_level", "folder", "vectors", "freeze_vectors", "extra_words"),
}
# Where the targets are labels, and not the tokens themselves.
_FREE_WITH_LABELS = {"level", "max_vocabulary_size"}
_OTHER_PROBLEM_KEYS = {
    *("task.type", "task.loss"),
    *("trainer.limit_val_batches", "trainer.fast_dev_run", "trainer.overfit_batches"),
}
_NO_SETTINGS = ("checkpoint.", "trainer.enable_", "trainer.log_every_n_steps")


class Estimate(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the mean's 95% confidence interval, by Student's t."""


def estimate(values: Sequence[float]) -> Estimate:
    count = len(values)
    if count == 1:
        return Estimate(values[0], None)
    return Estimate(fmean(values), float(stdtrit(count - 1, 0.975)) * stdev(values) / count**0.5)


@dataclass
class Point:
    settings: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    rank: int | None = None

    @property
    def counted(self) -> list[Run]:
        """One run for each seed: a second is no new evidence, and would narrow the interval."""
        by_seed: dict[int | Path, Run] = {}
        for run in sorted(self.runs, key=lambda run: run.state != "finished"):
            by_seed.setdefault(run.folder if run.seed is None else run.seed, run)
        return list(by_seed.values())

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.counted if run.state == "finished"]

    def score(self, metric: str) -> Estimate | None:
        runs = self.finished
        if not runs or not all(metric in run.metrics for run in runs):
            return None
        return estimate([run.metrics[metric] for run in runs])

    @property
    def parameters(self) -> int | None:
        return next((run.parameters for run in self.runs if run.parameters is not None), None)

    @property
    def seconds(self) -> float | None:
        """Of one finished run, on average."""
        times = [run.seconds for run in self.finished if run.seconds is not None]
        return fmean(times) if times else None

    @property
    def states(self) -> Counter[str]:
        return Counter(run.state for run in self.counted)


@dataclass
class Comparison:
    problem: dict[str, Any]
    """The settings that say which task and data these are."""
    metric: str
    direction: Direction
    points: list[Point]
    """The ranked ones, from the best down, and then the others."""

    @property
    def runs(self) -> list[Run]:
        return [run for point in self.points for run in point.runs]

    @property
    def ranked(self) -> list[Point]:
        return [point for point in self.points if point.rank]

    def best_run(self) -> Run | None:
        """Of the best point, the seed that validated best."""
        runs = [run for point in self.ranked[:1] for run in point.finished if run.config]
        choose = min if self.direction == "minimize" else max
        return choose(runs, key=lambda run: run.metrics[self.metric], default=None)

    def metrics(self) -> list[str]:
        """The one that ranks, the other validation scores, and then the test scores."""
        names = dict.fromkeys([self.metric, *(name for run in self.runs for name in run.metrics)])
        return sorted(names, key=lambda name: not name.startswith("val/"))


def compare(
    runs: Sequence[Run],
    metric: str | None = None,
    direction: Direction | None = None,
    across: Collection[str] = (),
) -> list[Comparison]:
    """Rank on `metric`, by default the sweep's own. Runs that differ in `across` stay together."""
    if metric is not None:
        _check_metric(metric, runs)
    for key in set(across) - (keys := {key for run in runs for key in run.config}):
        raise ConfigError(f"--across: no run has the key {key!r}. {suggest(key, sorted(keys))}")
    problems: dict[str, tuple[dict[str, Any], dict[str, Point]]] = {}
    for run in sorted(runs, key=lambda run: not run.config):
        like = run if run.config else _sibling(run, runs)
        problem = {k: v for k, v in like.config.items() if _is_problem(k, like) and k not in across}
        digests = {key: digest for key, digest in like.digests.items() if key in problem}
        if like.overrides != run.overrides or not like.config:
            settings, name = run.overrides, _identity(run.overrides or {"": run.folder})
        else:
            settings = {
                key: value
                for key, value in like.config.items()
                if key not in problem and not key.startswith(_NO_SETTINGS)
            }
            name = _identity(settings)
        _, points = problems.setdefault(_identity(problem | digests), (problem, {}))
        points.setdefault(name, Point(settings)).runs.append(run)
    return [
        _rank(problem, list(points.values()), metric, direction)
        for problem, points in problems.values()
    ]


def _check_metric(metric: str, runs: Iterable[Run]) -> None:
    if metric.startswith("test/"):
        raise ConfigError(
            f"--metric: {metric} is a test score, which must not guide a choice; name a val/ score"
        )
    known = {name: 0 for run in runs for name in run.metrics if name.startswith("val/")}
    if metric not in known:
        raise ConfigError(f"--metric: no run has the score {metric!r}. {suggest(metric, known)}")


def _is_problem(key: str, run: Run) -> bool:
    section, _, name = key.partition(".")
    # The first rows of a `val` file go to the lookback. Without one, a `test` file moves the cut.
    moves_windows = "data.lookback" if "data.val" in run.config else "data.test"
    if key == moves_windows and run.config.get("data.type") == "forecasting":
        return True
    if name in _FREE_WITH_LABELS and run.config.get("task.type") in ("classification", "tagging"):
        return False
    return name not in _FREE_DATA_KEYS if section == "data" else key in _OTHER_PROBLEM_KEYS


def _identity(settings: dict[str, Any]) -> str:
    """The order of a model's parts matters, and that of no other keys."""
    parts = [key for key in settings if key.startswith("model.") and key.endswith(".type")]
    return json.dumps([settings, parts], sort_keys=True, default=str)


def _sibling(run: Run, runs: Iterable[Run]) -> Run:
    """For a trial that never wrote a config, the trial of its sweep that is most like it."""
    others = [other for other in runs if run.sweep and other.sweep is run.sweep and other.config]
    return max(others, key=lambda o: len(o.overrides.items() & run.overrides.items()), default=run)


def _rank(
    problem: dict[str, Any], points: list[Point], metric: str | None, direction: Direction | None
) -> Comparison:
    sweeps = [run.sweep for point in points for run in point.runs if run.sweep]
    goals = {sweep.metric: sweep.direction for sweep in sweeps}
    metric = metric or (next(iter(goals)) if len(goals) == 1 else "val/loss")
    try:
        direction = direction or goals.get(metric) or Search(metric=metric).goal()
    except ConfigError:
        raise ConfigError(f"--direction: say whether to minimize or maximize {metric}") from None

    def order(point: Point) -> tuple[int, float]:
        if (score := point.score(metric)) is None:
            return 2, 0
        # The seeds that survived would flatter a point that lost some.
        is_partial = len(point.finished) < len(point.counted)
        return is_partial, score.mean if direction == "minimize" else -score.mean

    points.sort(key=order)
    for place, point in enumerate(points, 1):
        point.rank = None if order(point)[0] else place
    return Comparison(problem, metric, direction, points)
