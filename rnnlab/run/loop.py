"""Lightning's training loop, made to stop between two batches and to go on from there.

Lightning's own restart guesses, from the hook that saved, what remains to be done, and replays the
epoch's data from its start. Here there is one kind of stopping place: the last batch has been
stepped, validated and shown to the schedulers, and the next has not been fetched.
"""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loops import _TrainingEpochLoop
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor
from torch.utils._pytree import tree_leaves

from rnnlab.data.batches import Batches


class ResumableLoop(_TrainingEpochLoop):
    """Calls `at_rest` before each batch that begins a step, when no gradient is pending."""

    def __init__(self, trainer: Trainer, at_rest: Callable[[], None]) -> None:
        super().__init__(trainer, trainer.min_steps, trainer.max_steps)
        trainer.fit_loop.epoch_loop = self
        self._at_rest = at_rest
        self._skipped = 0
        self._resumed: dict[str, Any] | None = None
        self._epoch_random: dict[str, Any] = {}

    def position(self) -> dict[str, Any]:
        return {
            "epoch": self.trainer.current_epoch,
            "batch": self.batch_progress.current.completed,
            "batches_in_all": self.batch_progress.total.completed,
            "should_stop": self.trainer.should_stop,
        }

    def process_state(self) -> dict[str, Any]:
        """What differs from one of a run's processes to the next."""
        return {
            "random": _random_state(self.trainer),
            "epoch_random": self._epoch_random,
            "carried": _plain(self.trainer.lightning_module.carried),
        }

    def go_to(self, step: int, position: dict[str, Any], state: dict[str, Any] | None) -> None:
        self.trainer.fit_loop.epoch_progress.increment_by(position["epoch"])
        self.automatic_optimization.optim_progress.optimizer.step.total.increment_by(step)
        self.batch_progress.total.increment_by(position["batches_in_all"])
        self.trainer.should_stop = position["should_stop"]
        self._batches_that_stepped = step
        self._skipped, self._resumed = position["batch"], state

    def on_run_start(self, data_fetcher: Any) -> None:
        """Begin an epoch, or the rest of one."""
        trainer, skipped, state = self.trainer, self._skipped, self._resumed
        self._skipped, self._resumed = 0, None
        if state is not None:  # a DataLoader draws its order now
            _set_random_state(state["epoch_random"], trainer)
        self._epoch_random = _random_state(trainer)
        iter(data_fetcher)
        if isinstance(batches := getattr(trainer.train_dataloader, "sampler", None), Batches):
            batches.skip(skipped)
            data_fetcher.fetched += skipped
        else:
            for _ in range(skipped):
                next(data_fetcher)
        self.batch_progress.current.increment_by(skipped)
        if state is not None:
            _set_random_state(state["random"], trainer)
            device = trainer.strategy.root_device
            trainer.lightning_module.carried = move_data_to_device(state["carried"], device)
        data_fetcher._start_profiler = self._on_before_fetch
        data_fetcher._stop_profiler = self._on_after_fetch

    def advance(self, data_fetcher: Any) -> None:
        if self._accumulated_batches_reached():
            self._at_rest()
        super().advance(data_fetcher)

    def _broadcast_sigterm_tensor(self) -> None:
        """`at_rest` agrees on signals, and does so without waiting for a GPU."""


def _own_generators(trainer: Trainer) -> list[torch.Generator]:
    """Those that a user's `DataLoader` or its sampler was given, in place of the global one."""
    loaders = tree_leaves(trainer.train_dataloader)
    samplers = [getattr(loader, "sampler", None) for loader in loaders]
    found = (getattr(holder, "generator", None) for holder in (*loaders, *samplers))
    return [generator for generator in found if isinstance(generator, torch.Generator)]


def _random_state(trainer: Trainer) -> dict[str, Any]:
    device = trainer.strategy.root_device
    name, keys, *rest = np.random.get_state()
    state = {
        "python": random.getstate(),
        "numpy": (name, torch.from_numpy(np.asarray(keys, np.int64)), *rest),
        "cpu": torch.get_rng_state(),
        "loaders": [generator.get_state() for generator in _own_generators(trainer)],
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def _set_random_state(state: dict[str, Any], trainer: Trainer) -> None:
    device = trainer.strategy.root_device
    for generator, own in zip(_own_generators(trainer), state.get("loaders", ()), strict=False):
        generator.set_state(own)
    name, keys, *rest = state["numpy"]
    np.random.set_state((name, keys.numpy(), *rest))
    random.setstate(state["python"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


def _plain(state: Any) -> Any:
    """Without named tuples, which `weights_only` refuses. A layer takes a state in either form."""
    if isinstance(state, dict):
        return {key: _plain(part) for key, part in state.items()}
    if isinstance(state, tuple | list):
        return (list if isinstance(state, list) else tuple)(map(_plain, state))
    return state.detach().cpu() if isinstance(state, Tensor) else state
