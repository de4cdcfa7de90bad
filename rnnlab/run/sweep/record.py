"""What a sweep's folder says of its trials.

A point is one choice of settings, and a trial is one run of a point, with one seed.

    sweep.json   the trials, in order
    plan.json    the format's version, and what `resume` needs (format 0 has no such file)
    clock.json   the seconds that the sweep has run
    study.db     a search's Optuna study, unless it is stored elsewhere
    logs/        the output of trials that ran side by side
    0/, 1/, ...  the trials' run folders
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

FORMAT_VERSION = 1
TRIALS = "sweep.json"
PLAN = "plan.json"

State = Literal["finished", "pruned", "failed", "running", "waiting"]
Direction = Literal["minimize", "maximize"]


@dataclass
class Trial:
    overrides: list[str]
    """Those that differ between trials, as `key=value` words."""
    folder: str | None = None
    """Relative to the sweep's. It exists only once the trial has begun to train."""
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    state: State = "waiting"
    """`running` is also what a killed sweep leaves."""
    seed: int | None = None
    interrupted: bool = False
    """It failed through no fault of its own, so `resume` takes it up again."""

    def __post_init__(self) -> None:
        if self.seed is None and (seed := self._values().get("seed", "")).isdecimal():
            self.seed = int(seed)

    @property
    def settings(self) -> dict[str, str]:
        """Its point: the overrides other than the seed."""
        return {key: value for key, value in self._values().items() if key != "seed"}

    def _values(self) -> dict[str, str]:
        pairs = (word.lstrip("+").partition("=") for word in self.overrides)
        return {key: value for key, _, value in pairs}


@dataclass
class Point:
    settings: dict[str, str]
    trials: list[Trial]
    score: float | None
    """The mean over its seeds, once all have finished: the survivors alone would flatter it."""

    @property
    def state(self) -> State:
        states = {trial.state for trial in self.trials}
        order: list[State] = ["running", "waiting", "failed", "pruned", "finished"]
        return next(state for state in order if state in states)


@dataclass
class Sweep:
    folder: Path
    trials: list[Trial]
    metric: str = "val/loss"
    direction: Direction = "minimize"

    def score(self, trial: Trial) -> float | None:
        """The validation score that selection uses, if the trial finished."""
        return trial.metrics.get(self.metric) if trial.state == "finished" else None

    def points(self) -> list[Point]:
        groups: dict[tuple[tuple[str, str], ...], list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(tuple(trial.settings.items()), []).append(trial)
        points = []
        for settings, trials in groups.items():
            scores = [score for trial in trials if (score := self.score(trial)) is not None]
            mean = fmean(scores) if len(scores) == len(trials) else None
            points.append(Point(dict(settings), trials, mean))
        return points

    def best(self) -> Point | None:
        choose = min if self.direction == "minimize" else max
        scored = [point for point in self.points() if point.score is not None]
        return choose(scored, key=lambda point: point.score or 0.0, default=None)


def is_sweep(folder: str | Path) -> bool:
    return (Path(folder).expanduser() / TRIALS).is_file()


def read_sweep(folder: str | Path) -> Sweep:
    """The sweep in `folder`, which may be under way. Nothing from the folder is executed."""
    folder = Path(folder).expanduser()
    plan = read_plan(folder)
    with _reading(folder / TRIALS):
        # The file is empty from when the folder is claimed until the first trial is known.
        entries = json.loads((folder / TRIALS).read_bytes() or "[]")
        if plan is None:
            return Sweep(folder, [_from_format_0(entry) for entry in entries])
        return Sweep(folder, [Trial(**e) for e in entries], plan["metric"], plan["direction"])


def read_plan(folder: Path) -> dict[str, Any] | None:
    if not (folder / PLAN).exists():
        return None
    with _reading(folder / PLAN):
        plan = json.loads((folder / PLAN).read_bytes())
        if (version := plan["format_version"]) != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this rnnlab reads {FORMAT_VERSION}; "
                "upgrade rnnlab"
            )
    return plan


def _from_format_0(entry: dict[str, Any]) -> Trial:
    return Trial(**entry, state="finished" if entry["error"] is None else "failed")


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        from rnnlab.registry import ConfigError  # which imports PyTorch

        raise ConfigError(f"{file}: cannot be read as a sweep's: {error}") from error
