"""Finding runs, and reading what their folders say."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
import yaml

from rnnlab.registry import ConfigError
from rnnlab.run.config import flatten
from rnnlab.run.folder import CONFIG, ENVIRONMENT, LAST, METRICS, STATUS
from rnnlab.run.limits import check_file
from rnnlab.run.sweep import Sweep, Trial, is_sweep, read_sweep

State = Literal["finished", "pruned", "failed", "unfinished"]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass
class Run:
    folder: Path
    state: State = "unfinished"
    error: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    """By dotted key, without the seed. It is empty if the run never began."""
    seed: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    parameters: int | None = None
    seconds: float | None = None
    digests: dict[str, str] = field(default_factory=dict)
    """Of its data files, by key."""
    sweep: Sweep | None = None
    overrides: dict[str, str] = field(default_factory=dict)
    """What its sweep varied."""


def find_runs(folders: Sequence[str | Path]) -> list[Run]:
    """Every run in or below `folders`, once."""
    found: dict[Path, Run] = {}
    for folder in (Path(name).expanduser() for name in folders):
        if not folder.exists():
            raise ConfigError(f"{folder}: no such folder")
        for run in _runs_in(folder):
            found.setdefault(run.folder.resolve(), run)
    if not found:
        raise ConfigError(f"{', '.join(map(str, folders))}: found no run of rnnlab")
    _note_versions(list(found.values()))
    return list(found.values())


def _note_versions(runs: Sequence[Run]) -> None:
    """A file that changed between runs is another setting. One that is not known to have changed
    is taken to be the same for the runs that recorded no digest."""
    versions: dict[tuple[str, str], set[str]] = defaultdict(set)
    for run in runs:
        for key in run.digests.keys() & run.config.keys():
            versions[key, str(run.config[key])].add(run.digests[key])
    for run in runs:
        for key, value in run.config.items():
            if len(digests := versions.get((key, str(value)), set())) == 1:
                [run.digests[key]] = digests
            elif digests and key in run.digests:
                run.config[key] = f"{value} (content {run.digests[key][:8]})"


def _runs_in(top: Path) -> Iterator[Run]:
    # Only its sweep knows that a trial was pruned.
    above = next((read_sweep(up) for up in top.resolve().parents if is_sweep(up)), None)
    for name, below, files in os.walk(top):
        folder = Path(name)
        if is_sweep(folder):
            sweep = read_sweep(folder)
            for number, trial in enumerate(sweep.trials):
                # One that never began has no folder, and its number may be the name of another's.
                yield _of_trial(folder / (trial.folder or f"({number})"), sweep, trial)
        elif CONFIG in files and {ENVIRONMENT, METRICS, STATUS} & set(files):
            here = folder.resolve()
            trials = (
                [t for t in above.trials if above.folder / str(t.folder) == here] if above else []
            )
            yield _of_trial(folder, above, trials[0]) if above and trials else _read(folder)
        else:
            below[:] = sorted(name for name in below if not name.startswith("."))
            continue
        below.clear()


def _of_trial(folder: Path, sweep: Sweep, trial: Trial) -> Run:
    run = _read(folder) if (folder / CONFIG).is_file() else Run(folder, seed=trial.seed)
    run.sweep, run.overrides = sweep, trial.settings
    if trial.state in ("running", "waiting"):
        run.state = "unfinished"  # even with scores, since it may have been pruned
    elif trial.state != "finished":
        run.state, run.error = trial.state, trial.error
    elif run.state == "unfinished":  # its folder has been cleared away
        run.state, run.metrics = "finished", _numbers(trial.metrics)
    return run


def _read(folder: Path) -> Run:
    """A damaged folder is one failed run, and no reason to withhold the others."""
    run, file = Run(folder), folder / CONFIG
    try:
        check_file(file)
        settings = flatten(yaml.load(file.read_bytes(), _LOADER))
        # Without the empty ones, so that a key of a later release is no difference.
        config = {key: value for key, value in settings if value not in (None, [])}
        run.seed, run.config = int(config.pop("seed")), config
        if (file := folder / STATUS).exists():
            status = json.loads(file.read_bytes())
            run.parameters, run.seconds = int(status["parameters"]), float(status["seconds"])
            run.digests = dict(status.get("data") or {})
            if "error" in status:
                run.state, run.error = "failed", str(status["error"])
        else:
            run.parameters = _count_parameters(folder / LAST)
        if (file := folder / METRICS).exists():
            run.metrics = _numbers(json.loads(file.read_bytes()))
            run.state, run.error = "finished", None
    except OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError:
        run.state, run.error = "failed", f"{file.name} is damaged, or not rnnlab's"
    return run


def _numbers(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {k: float(v) for k, v in metrics.items() if v is not None and math.isfinite(v)}


def _count_parameters(checkpoint: Path) -> int | None:
    """For a run with no status file. Tied weights count once, and running maxima not at all."""
    with suppress(Exception):
        weights = torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["state_dict"]
        sizes = {w.data_ptr(): w.numel() for k, w in weights.items() if "running_" not in k}
        return sum(sizes.values())
    return None
