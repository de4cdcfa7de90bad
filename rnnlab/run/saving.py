"""Saving a run as it trains, and taking it up again from what was saved."""

import math
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed
from torch.optim import Optimizer

from rnnlab.data import DataModule
from rnnlab.registry import user_types
from rnnlab.run.checkpoint import FORMAT_VERSION, DivergedError
from rnnlab.run.config import Config
from rnnlab.run.folder import BEST, LAST, STATUS, replacing, write_json
from rnnlab.run.loop import ResumableLoop
from rnnlab.run.signals import Signals, stop
from rnnlab.run.trainer import logged_scores


class Checkpoints(Callback):
    """Saves at the start, after each validation, by the clock and on a signal; never a NaN.

    Every process of a run has one. They decide together, and the first of them writes.
    """

    folder: Path
    fingerprints: dict[str, str]

    def __init__(self, config: Config, data: DataModule, last: dict[str, Any] | None) -> None:
        self.config, self.data, self._last = config, data, last
        self.signals = Signals()
        self.validated_step: int | None = None
        self._scores: dict[str, float] = {}
        self._best_loss = math.inf
        self._saved_step: int | None = None
        self._is_due = last is None
        self._every_seconds = config.checkpointing().every_seconds
        self._started = self._saved_at = perf_counter()
        self._losses: Tensor | None = None

    def attach(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._loop = ResumableLoop(trainer, self._at_rest)

    def on_fit_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._started = self._saved_at = perf_counter()
        last, self._last = self._last, None
        if last is None:
            return
        connector = trainer._checkpoint_connector
        connector._loaded_checkpoint = last
        connector.restore_model()
        connector.restore_callbacks()
        connector.restore_precision_plugin_state()
        connector.restore_optimizers_and_schedulers()
        connector._loaded_checkpoint = {}
        _restore_dtypes(trainer.optimizers[0], last["optimizer_states"][0])
        progress, states = last["progress"], last["progress"]["processes"]
        # With other processes the rows fall differently, so each starts from the initial state.
        state = states[trainer.global_rank] if len(states) == trainer.world_size else None
        self._loop.go_to(last["global_step"], progress["position"], state)
        self._saved_step, self._scores = last["global_step"], last["scores"]
        self.validated_step, self._best_loss = progress["validated_step"], progress["best_loss"]
        self._started -= progress["seconds"]

    def on_before_backward(self, trainer: Any, task: LightningModule, loss: Tensor) -> None:
        loss = loss.detach()
        self._losses = loss if self._losses is None else self._losses + loss.float()
        # Reading a number makes the host wait for a GPU, so there it is read now and then.
        if loss.is_cpu or (trainer.global_step + 1) % max(trainer.log_every_n_steps, 1) == 0:
            self._check_losses()

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        scores = logged_scores(trainer, "val")
        loss = scores.get("val/loss")
        self._check_health(loss)
        self.validated_step, self._scores, self._is_due = trainer.global_step, scores, True
        if loss is not None and loss < self._best_loss:
            self._best_loss = loss
            self._write(BEST)

    def finish(self) -> None:
        """Save the end of training, and then heed a signal that came too late to stop it."""
        if self._is_due or self._saved_step != self._trainer.global_step:
            self._save()
        if self.signals.received:
            stop(self.signals.received)

    def write_status(self, finished: bool = False, **more: str) -> None:
        status = {
            "parameters": sum(p.numel() for p in self._trainer.lightning_module.parameters()),
            "seconds": perf_counter() - self._started,
            "step": self._trainer.global_step,
            "finished": finished,
            "data": self.fingerprints,
        }
        write_json(self.folder / STATUS, status | more)

    def _at_rest(self) -> None:
        trainer, seconds = self._trainer, self._every_seconds
        is_late = seconds is not None and perf_counter() - self._saved_at >= seconds
        news = [self.signals.received, is_late and self._saved_step != trainer.global_step]
        if trainer.world_size > 1:
            agreed = torch.tensor(news)  # on the CPU, so that no one waits for a GPU
            distributed.all_reduce(agreed, distributed.ReduceOp.MAX)
            news = agreed.tolist()
        if self._is_due or any(news):
            self._save()
        if news[0]:
            stop(news[0])

    def _save(self) -> None:
        trainer = self._trainer
        self._check_health()
        states = [self._loop.process_state()] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(states, states[0])
        if trainer.is_global_zero:
            progress = {
                "position": self._loop.position(),
                "processes": states,
                "validated_step": self.validated_step,
                "best_loss": self._best_loss,
                "seconds": perf_counter() - self._started,
                "fingerprints": self.fingerprints,
            }
            self._write(LAST, progress=progress)
            self.write_status()
        self._is_due, self._saved_step, self._saved_at = False, trainer.global_step, perf_counter()

    def _write(self, name: str, **more: Any) -> None:
        trainer, config = self._trainer, asdict(self.config)
        if trainer.is_global_zero:
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False) | {
                "format_version": FORMAT_VERSION,
                "config": config,
                "user_types": sorted(user_types(config)),
                "data": self.data.state_dict(),
                "scores": self._scores if self.validated_step == trainer.global_step else {},
            }
            with replacing(self.folder / name) as file:
                torch.save(checkpoint | more, file)

    def _check_losses(self) -> None:
        losses, self._losses = self._losses, None
        if losses is not None and not math.isfinite(value := losses.item()):
            self._diverged(f"the training loss is {value}")

    def _check_health(self, validation_loss: float | None = None) -> None:
        self._check_losses()
        if validation_loss is not None and not math.isfinite(validation_loss):
            self._diverged(f"the validation loss is {validation_loss}")
        for name, parameter in self._trainer.lightning_module.named_parameters():
            if parameter.isnan().any():
                self._diverged(f"{name} holds nan")

    def _diverged(self, cause: str) -> None:
        last = self.folder / LAST
        kept = f" The last good checkpoint is {last}." if last.exists() else ""
        summary = f"training diverged after {self._trainer.global_step} steps: {cause}."
        if self._trainer.is_global_zero:
            self.write_status(error=summary)
        raise DivergedError(
            f"{summary}{kept} Try a lower optimizer.lr or trainer.gradient_clip_val."
        )


def _restore_dtypes(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Loading gives each state its parameter's dtype, which NAdam's and ASGD's need not have."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for index, states in saved["state"].items():
        loaded = optimizer.state[parameters[index]]
        for name, value in states.items():
            if isinstance(value, Tensor) and value.dtype != loaded[name].dtype:
                loaded[name] = value.to(loaded[name].device)
