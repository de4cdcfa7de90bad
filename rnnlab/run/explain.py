"""What a model does with a batch: each block's shapes, and each loop's back end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from rnnlab import nn
from rnnlab.data import DataModule, ExampleBatches
from rnnlab.nn.inspection import plain_loops
from rnnlab.registry import ConfigError
from rnnlab.tasks import Inputs, Task


@dataclass
class Call:
    """The first call of one module of a model."""

    path: str
    module: Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any = None

    def shapes(self) -> tuple[str, str]:
        """Of the first tensor that goes in, and of the first that comes out."""
        return _first_shape((self.args, self.kwargs)), _first_shape(self.output)


@contextmanager
def inspecting(model: Module) -> Iterator[None]:
    """The plain loop, in eval mode so that no running statistic moves, and without gradients."""
    with torch.no_grad(), plain_loops(model), ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield


def first_inputs(task: Task, data: DataModule) -> Inputs:
    """The model's arguments for an early training batch, in the task's precision."""

    def converted(tensor: Tensor) -> Tensor:
        return tensor.double() if tensor.is_floating_point() else tensor

    def size(batch: Any) -> int:
        return sum(leaf.numel() for leaf in tree_leaves(batch) if isinstance(leaf, Tensor))

    # Where lengths are grouped, the very first may be too short for a compiled loop.
    batches = data.train_dataloader()
    batch = max(islice(batches, 32 if isinstance(batches, ExampleBatches) else 1), key=size)
    if task.dtype == torch.float64:  # as Lightning does to the batches of a pass
        batch = tree_map_only(Tensor, converted, batch)
    return task.model_inputs(batch)


def record_calls(model: Module, inputs: Inputs) -> list[Call]:
    """Run the model once, and leave it as it was."""
    calls: dict[str, Call] = {}

    def enter(path: str, module: Module, args: Any, kwargs: Any) -> None:
        calls.setdefault(path, Call(path, module, args, kwargs))

    def leave(path: str, module: Module, args: Any, output: Any) -> None:
        if calls[path].output is None:
            calls[path].output = output

    with inspecting(model), ExitStack() as undo:
        for path, module in model.named_modules(prefix="model"):
            undo.push(module.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
            undo.push(module.register_forward_hook(partial(leave, path)))
        inputs.run(model)
    return list(calls.values())


def explain_loops(calls: list[Call]) -> dict[str, Any]:
    """By path, how each recurrent layer will run such a call, and why."""
    explanations = {}
    for call in calls:
        if isinstance(call.module, nn.Recurrent):
            try:
                with torch.random.fork_rng(devices=[]):
                    explanations[call.path] = call.module.explain(*call.args, **call.kwargs)
            except nn.CompileError as error:
                raise ConfigError(f"{call.path}: {error}") from error
    return explanations


def _first_shape(values: Any) -> str:
    for leaf in tree_leaves(values, is_leaf=lambda node: isinstance(node, nn.SparseRows)):
        if isinstance(leaf, Tensor | nn.SparseRows):
            return f"{list(leaf.shape)}{'' if isinstance(leaf, Tensor) else ' sparse rows'}"
    return "[]"
