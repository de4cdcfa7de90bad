"""Forward and backward time of each layer.

A hook inside a cell would force the plain loop, and hooks cannot tell whose share of a backward
pass is running. So one pass records each layer's arguments, and the layer is then timed alone on
them, with no hook in place.
"""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from rnnlab import nn
from rnnlab.nn.inspection import plain_loops
from rnnlab.run.explain import Call, explain_loops
from rnnlab.tasks import Inputs

_WARM_UP_ROUNDS = 2  # the first compiles, and the second fills the allocator's pools


@dataclass(frozen=True)
class LayerTime:
    """Median seconds for all of a layer's calls in one pass, its own layers included."""

    path: str
    backend: str | None
    calls: int
    forward: float
    backward: float | None
    """None if no gradient passes through the layer."""


def time_layers(model: Module, inputs: Inputs, rounds: int = 11) -> list[LayerTime]:
    """Time the model and every layer outside its cells, in training mode, on their back ends."""
    if rounds < 1:
        raise ValueError(f"rounds must be at least 1, got {rounds}")
    model = copy.deepcopy(model).train()  # training mode moves running statistics
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        layers = _calls_outside_cells(model, inputs)
        loops = explain_loops([calls[0] for calls in layers.values()])
        # Layers take turns, so that a slow spell of the machine falls on all of them alike.
        samples = [
            {path: [_time(call) for call in calls] for path, calls in layers.items()}
            for _ in range(_WARM_UP_ROUNDS + rounds)
        ][_WARM_UP_ROUNDS:]
    return [
        LayerTime(
            path,
            backend=loops[path].backend if path in loops else None,
            calls=len(calls),
            forward=median(sum(forward for forward, _ in s[path]) for s in samples),
            backward=median(sum(backward for _, backward in s[path]) for s in samples) or None,
        )
        for path, calls in layers.items()
    ]


def _calls_outside_cells(model: Module, inputs: Inputs) -> dict[str, list[Call]]:
    layers: dict[str, list[Call]] = {}
    open_cells = 0

    def enter(path: str, module: Module, args: Any, kwargs: Any) -> None:
        nonlocal open_cells
        open_cells += isinstance(module, nn.Cell)
        if not open_cells:
            layers.setdefault(path, []).append(Call(path, module, *_copied((args, kwargs))))

    def leave(module: Module, args: Any, output: Any) -> None:
        nonlocal open_cells
        open_cells -= isinstance(module, nn.Cell)

    with plain_loops(model), ExitStack() as undo:
        for path, module in model.named_modules(prefix="model"):
            undo.push(module.register_forward_pre_hook(partial(enter, path), with_kwargs=True))
            undo.push(module.register_forward_hook(leave, always_call=True))
        inputs.run(model)
    return layers


def _time(call: Call) -> tuple[float, float]:
    """Seconds forward and backward. The latter is zero if there is nothing to differentiate."""
    # A layer may work in place, which autograd forbids on a leaf and which would spoil the record.
    args, kwargs = tree_map_only(Tensor, Tensor.clone, (call.args, call.kwargs))
    start = _clock(call)
    output = call.module(*args, **kwargs)
    forward = _clock(call) - start

    # As in training, where the loss reads the outputs and not the final state.
    results = _differentiable(output[0] if nn.holds_recurrence(call.module) else output)
    sources = _differentiable((call.args, call.kwargs, list(call.module.parameters())))
    if not results or not sources:
        return forward, 0.0
    gradients = [torch.randn_like(result) for result in results]
    start = _clock(call)
    torch.autograd.grad(results, sources, gradients, allow_unused=True)
    return forward, _clock(call) - start


def _clock(call: Call) -> float:
    """The time once the call's devices have finished what they were given."""
    tensors = (leaf for leaf in tree_leaves(call.args) if isinstance(leaf, Tensor))
    for device in {tensor.device for tensor in tensors if not tensor.is_cpu}:
        torch.accelerator.synchronize(device)
    return perf_counter()


def _copied(values: Any) -> Any:
    return tree_map_only(
        Tensor, lambda t: t.detach().clone().requires_grad_(t.requires_grad), values
    )


def _differentiable(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.requires_grad]
