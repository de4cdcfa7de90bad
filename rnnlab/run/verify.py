"""The fast path against the plain loop, on one model and one batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from rnnlab import nn
from rnnlab.nn.inspection import plain_loops
from rnnlab.run.plain_tables import plain_tables
from rnnlab.tasks import Inputs

# Errors are relative to a tensor's largest value.
_TOLERANCES = {torch.float64: 1e-10}
_DEFAULT_TOLERANCE = 1e-4
# Some models amplify rounding: over 64 steps, a LayerNorm LSTM does so a few hundred times. The
# fast path may differ this many times more than the plain loop does from itself, with its weights
# moved by one rounding error.
_ROUNDING_MARGIN = 10


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance  # a NaN fails


@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def verify(model: Module, inputs: Inputs) -> list[Comparison]:
    """Compare outputs, final states and all gradients, in training mode with the same dropout.

    Both paths start from the state that the batch leads to, since zeros would hide faults. For the
    same reason, a sparse table of zeros is first filled with random numbers.
    """
    tables = [module for module in model.modules() if isinstance(module, nn.IndexLinear)]
    for table in tables:
        if not table.weight.any():
            torch.nn.init.normal_(table.weight, std=0.1)
    with plain_loops(model), plain_tables(tables):
        with torch.no_grad():
            _, state = inputs.run(model)
        expected = _results(model, inputs, state)
        with _rounded_differently(model):
            nudged = _results(model, inputs, state)
    actual = _results(model, inputs, state)
    return [
        Comparison(
            name,
            error=_error(actual[name], tensor),
            tolerance=max(
                _TOLERANCES.get(tensor.dtype, _DEFAULT_TOLERANCE),
                _ROUNDING_MARGIN * _error(nudged[name], tensor),
            ),
        )
        for name, tensor in expected.items()
    ]


def _error(actual: Tensor, expected: Tensor) -> float:
    actual, expected = actual.cpu().double(), expected.cpu().double()
    return _largest(actual - expected) / (_largest(expected) or 1.0)


def _largest(tensor: Tensor) -> float:
    values = tensor.coalesce().values() if tensor.is_sparse else tensor
    return values.abs().max().item() if values.numel() else 0.0


@contextmanager
def _rounded_differently(model: Module) -> Iterator[None]:
    generator = torch.Generator().manual_seed(0)
    originals = {p: p.detach().clone() for p in model.parameters() if p.is_floating_point()}
    for parameter in originals:
        direction = torch.randn(parameter.shape, generator=generator).sign().to(parameter)
        parameter.detach().add_(
            parameter.detach() * direction, alpha=torch.finfo(parameter.dtype).eps
        )
    try:
        yield
    finally:
        for parameter, original in originals.items():
            parameter.detach().copy_(original)


def _results(model: Module, inputs: Inputs, state: object) -> dict[str, Tensor]:
    """The model's results, and the gradients of a random combination of them."""
    state = tree_map_only(Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), state)
    gpus = {p.device for p in model.parameters() if p.is_cuda}
    with torch.random.fork_rng(devices=list(gpus)):
        output, final_state = inputs.run(model, state)
    values = _numbered("output", output) | _numbered("final state", final_state)
    generator = torch.Generator().manual_seed(0)
    results = [value for value in values.values() if value.requires_grad]
    weights = [torch.randn(r.shape, dtype=r.dtype, generator=generator).to(r) for r in results]
    named = dict(model.named_parameters(prefix="model")) | _numbered("initial state", state)
    sources = {f"gradient of {name}": t for name, t in named.items() if t.requires_grad}
    gradients = torch.autograd.grad(
        results, list(sources.values()), weights, materialize_grads=True
    )
    return values | dict(zip(sources, gradients, strict=True))


def _numbered(name: str, values: object) -> dict[str, Tensor]:
    tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return {f"{name} {index}": tensor for index, tensor in enumerate(tensors)}
