"""Checkpoints: writing the last and the best, and building a task from one."""

import math
import pickle
import shlex
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from rnnlab.data import DataModule, Split
from rnnlab.registry import ConfigError, UnknownTypeError, blame, load_plugin, user_types
from rnnlab.run.assemble import assemble
from rnnlab.run.compose import revise
from rnnlab.run.config import Config
from rnnlab.run.folder import BEST, LAST, SWEEP, replacing
from rnnlab.run.trainer import logged_scores
from rnnlab.tasks import Task

FORMAT_VERSION = 1


class DivergedError(RuntimeError):
    """Training produced a loss or a weight that is not finite."""


class Checkpoints(Callback):
    """Saves at the start and after each validation, and stops the run rather than save a NaN."""

    folder: Path

    def __init__(self, config: Config, data: DataModule) -> None:
        self.config = config
        self.data = data
        self.validated_step: int | None = None
        self._best_loss = math.inf

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.save(trainer, {})

    def on_before_backward(self, trainer: Trainer, task: LightningModule, loss: Any) -> None:
        if not math.isfinite(value := loss.item()):
            self._stop(trainer, f"the training loss is {value}")

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        if not trainer.sanity_checking:
            self.save(trainer, logged_scores(trainer, "val"))
            self.validated_step = trainer.global_step

    def save(self, trainer: Trainer, scores: dict[str, float]) -> None:
        loss = scores.get("val/loss")
        if loss is not None and not math.isfinite(loss):
            self._stop(trainer, f"the validation loss is {loss}")
        for name, parameter in trainer.lightning_module.named_parameters():
            if parameter.isnan().any():
                self._stop(trainer, f"{name} holds nan")
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False) | {
            "format_version": FORMAT_VERSION,
            "config": asdict(self.config),
            "user_types": sorted(user_types(asdict(self.config))),
            "data": self.data.state_dict(),
            "scores": scores,
        }
        names = [LAST]
        if loss is not None and loss < self._best_loss:
            self._best_loss = loss
            names.append(BEST)
        for name in names:
            with replacing(self.folder / name) as file:
                torch.save(checkpoint, file)

    def _stop(self, trainer: Trainer, cause: str) -> None:
        last = self.folder / LAST
        kept = f" The last good checkpoint is {last}." if last.exists() else ""
        raise DivergedError(
            f"training diverged after {trainer.global_step} steps: {cause}.{kept} "
            "Try a lower optimizer.lr or trainer.gradient_clip_val."
        )


def read_checkpoint(run: str | Path) -> dict[str, Any]:
    """A checkpoint file, or a run folder's best (its last, if it was never validated)."""
    run = Path(run).expanduser()
    path = next((path for path in (run / BEST, run / LAST, run) if path.is_file()), None)
    if path is None:
        if (run / SWEEP).exists():
            raise ConfigError(f"{run}: this is a sweep; name one of its runs, such as {run / '0'}")
        raise ConfigError(f"{run}: {f'holds no {BEST}' if run.exists() else 'no such folder'}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format_version"]
    except (OSError, EOFError, LookupError, TypeError, RuntimeError, pickle.PickleError) as error:
        raise ConfigError(f"{path}: damaged, or not a checkpoint of rnnlab") from error
    if version != FORMAT_VERSION:
        raise ConfigError(
            f"{path}: has format version {version}, and this rnnlab reads {FORMAT_VERSION}; "
            "upgrade rnnlab"
        )
    return checkpoint


def restore(
    run: str | Path, words: Sequence[str] = (), splits: Collection[Split] = ()
) -> tuple[Task, DataModule, Config]:
    """A run's trained task, with its data module after reading `splits`, and its config."""
    checkpoint = read_checkpoint(run)
    try:
        config = revise(checkpoint["config"], words)
        # A built-in type of the same name must not stand in for the user's class.
        for name in sorted(set(checkpoint["user_types"]) - user_types(checkpoint["config"])):
            raise UnknownTypeError(f"the type {name!r} stood for a class that is not registered")
    except UnknownTypeError as error:
        if not (plugins := checkpoint["config"]["plugins"]):
            raise
        override = shlex.quote(f"plugins=[{','.join(plugins)}]")
        raise ConfigError(
            f"{str(error).partition('. ')[0]}. This run was trained with plugins, which are code "
            f"and run only when you name them. If you trust them, add {override} to the command, "
            "or pass plugins=[...] to rnnlab.load."
        ) from error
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
