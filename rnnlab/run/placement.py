"""Puts a task where its run would train it, for the commands that only look at it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from pytorch_lightning.plugins import MixedPrecision
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rnnlab.data import DataModule
from rnnlab.run.explain import first_inputs
from rnnlab.run.trainer import lightning, make_trainer, settings_for_this_machine
from rnnlab.tasks import Inputs, Task


class Placement(NamedTuple):
    device: torch.device
    inputs: Inputs
    """Those of the first training batch."""
    autocast: Callable[[], AbstractContextManager[Any]]


@lightning()
def place(task: Task, data: DataModule, settings: dict[str, Any]) -> Placement:
    """Moves `task` to the first device of a `trainer` section."""
    settings = settings_for_this_machine(settings)
    trainer = make_trainer(
        {key: settings.get(key) for key in ("accelerator", "devices", "precision")}
    )
    device, precision = trainer.strategy.root_device, trainer.precision_plugin
    inputs = tree_map_only(Tensor, lambda tensor: tensor.to(device), first_inputs(task, data))
    task.to(device)
    is_mixed = isinstance(precision, MixedPrecision)
    return Placement(device, inputs, precision.forward_context if is_mixed else nullcontext)
