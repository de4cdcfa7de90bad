"""Reading a checkpoint, and building a task from one."""

import math
import shlex
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from rnnlab.data import DataModule, Split
from rnnlab.registry import ConfigError, UnknownTypeError, blame, load_plugin, user_types
from rnnlab.run.assemble import assemble
from rnnlab.run.compose import revise
from rnnlab.run.config import Config
from rnnlab.run.folder import BEST, LAST
from rnnlab.run.sweep.record import TRIALS
from rnnlab.run.trainer import scoring_settings
from rnnlab.tasks import Task

FORMAT_VERSION = 1
_REQUIRED = ("state_dict", "global_step", "config", "user_types", "data", "scores")


class DivergedError(RuntimeError):
    """Training produced a loss or a weight that is not finite."""


class DamagedError(ConfigError):
    """A file is not a whole checkpoint."""


def read_checkpoint(run: str | Path) -> dict[str, Any]:
    """A checkpoint file, or a run folder's best (its last, if it was never validated)."""
    run = Path(run).expanduser()
    path = next((path for path in (run / BEST, run / LAST, run) if path.is_file()), None)
    if path is None:
        if (run / TRIALS).exists():
            raise ConfigError(f"{run}: this is a sweep; name one of its runs, such as {run / '0'}")
        raise ConfigError(f"{run}: {f'holds no {BEST}' if run.exists() else 'no such folder'}")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load would take a flipped bit for a weight
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
    except PermissionError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except Exception as error:  # what a parser raises for arbitrary bytes has no bound
        raise DamagedError(f"{path}: damaged, or not a checkpoint of rnnlab") from error
    check_version(version, path)
    if missing := [key for key in _REQUIRED if key not in checkpoint]:
        raise DamagedError(f"{path}: damaged: it lacks {', '.join(missing)}")
    if path == run / LAST and checkpoint.get("progress", {}).get("best_loss", math.inf) < math.inf:
        raise ConfigError(f"{run / BEST}: missing; to use the last weights, name {path}")
    return checkpoint


def check_version(version: Any, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise ConfigError(
            f"{path}: has format version {version}, and this rnnlab reads {FORMAT_VERSION}; "
            "upgrade rnnlab"
        )


def trusted_config(
    stored: dict[str, Any], needed: Collection[str], words: Sequence[str] = ()
) -> Config:
    """A run's config, with none of its code run. `needed` are the types of its user's classes."""
    try:
        config = revise(stored, words)
        # A built-in type of the same name must not stand in for the user's class.
        for name in sorted(set(needed) - user_types(stored)):
            raise UnknownTypeError(f"the type {name!r} stood for a class that is not registered")
    except UnknownTypeError as error:
        if not (plugins := stored.get("plugins")):
            raise
        raise unnamed_plugins(str(error).partition(". ")[0], plugins) from error
    return config


def unnamed_plugins(cause: str, plugins: Sequence[str]) -> ConfigError:
    override = shlex.quote(f"plugins=[{','.join(plugins)}]")
    return ConfigError(
        f"{cause}. This run was trained with plugins, which are code and run only when you name "
        f"them. If you trust them, add {override} to the command, or pass plugins=[...] to "
        "rnnlab.load."
    )


def restore(
    run: str | Path, words: Sequence[str] = (), splits: Collection[Split] = ()
) -> tuple[Task, DataModule, Config]:
    """A run's trained task, with its data module after reading `splits`, and its config."""
    checkpoint = read_checkpoint(run)
    stored = checkpoint["config"] | {"trainer": scoring_settings(checkpoint["config"]["trainer"])}
    config = trusted_config(stored, checkpoint["user_types"], words)
    with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away
        task, data = assemble(config, splits, checkpoint["data"])
    with blame(f"{run}: the weights do not fit the model"):
        task.load_state_dict(checkpoint["state_dict"])
    return task.eval(), data, config


def load(run: str | Path, plugins: Sequence[str | Path] = ()) -> Task:
    """The trained task of a run folder or checkpoint file, on the CPU and in eval mode.

    `task.model` is the network. No code of the run is executed: name its `plugins` here, or
    register its classes beforehand.
    """
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        load_plugin(plugin)
    return restore(run)[0]
