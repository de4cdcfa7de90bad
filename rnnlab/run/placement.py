"""Puts a task on the device that trains it, with a batch to look at it with."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rnnlab.data import DataModule
from rnnlab.run.assemble import prepare
from rnnlab.run.config import Config
from rnnlab.run.explain import first_inputs
from rnnlab.run.trainer import lightning, make_trainer, settings_for_this_machine
from rnnlab.tasks import Inputs, Task


class Placement(NamedTuple):
    device: torch.device
    inputs: Inputs
    """Those of an early training batch."""
    autocast: Callable[[], AbstractContextManager[Any]]


def place(task: Task, data: DataModule, trainer: Trainer) -> Placement:
    """Moves `task` to the trainer's first device."""
    device, precision = trainer.strategy.root_device, trainer.precision_plugin
    inputs = tree_map_only(Tensor, lambda tensor: tensor.to(device), first_inputs(task, data))
    task.to(device)
    is_mixed = isinstance(precision, MixedPrecision)
    return Placement(device, inputs, precision.forward_context if is_mixed else nullcontext)


@lightning()
def prepare_in_place(config: Config) -> tuple[Task, DataModule, Placement]:
    """The untrained task, for the commands that only look at it."""
    task, data = prepare(config)
    settings = settings_for_this_machine(config.trainer)
    trainer = make_trainer(
        {key: settings.get(key) for key in ("accelerator", "devices", "precision")}
    )
    return task, data, place(task, data, trainer)
