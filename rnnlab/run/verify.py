"""The fast path against the plain loop, on one model and one batch."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from rnnlab import nn
from rnnlab.run.explain import plain_loops

# Relative to a tensor's largest value. Rounding over a few hundred steps stays ten times below.
TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-10}
# A gradient that is zero in theory is rounding noise in practice, so it is measured against
# this share of the largest gradient, not against itself.
_SMALLEST_SCALE = 1e-2


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance  # a NaN fails


def verify(model: Module, inputs: tuple[Tensor, ...]) -> list[Comparison]:
    """Compare outputs, final states and all gradients, in training mode with the same dropout.

    Both paths start from the state that the batch leads to, since zeros would hide faults.
    """
    with plain_loops(model):
        with torch.no_grad():
            _, state = nn.run_layer(model, *inputs)
        expected = _results(model, inputs, state)
    actual = _results(model, inputs, state)
    comparisons = []
    for wanted, got in zip(expected, actual, strict=True):
        largest = max((tensor.abs().max().item() for tensor in wanted.values()), default=0.0)
        for name, tensor in wanted.items():
            scale = max(tensor.abs().max().item(), _SMALLEST_SCALE * largest) or 1.0
            error = (got[name] - tensor).abs().max().item() / scale
            tolerance = TOLERANCES.get(tensor.dtype, TOLERANCES[torch.float32])
            comparisons.append(Comparison(name, error, tolerance))
    return comparisons


def _results(
    model: Module, inputs: tuple[Tensor, ...], state: object
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The model's results, and the gradients of a random combination of them."""
    state = tree_map_only(Tensor, lambda t: t.clone().requires_grad_(t.is_floating_point()), state)
    with torch.random.fork_rng(devices=[]):
        output, final_state = nn.run_layer(model, *inputs, state=state)
    values = _numbered("output", output) | _numbered("final state", final_state)
    generator = torch.Generator().manual_seed(0)
    results = [value for value in values.values() if value.requires_grad]
    weights = [torch.randn(r.shape, dtype=r.dtype, generator=generator) for r in results]
    named = dict(model.named_parameters(prefix="model")) | _numbered("initial state", state)
    sources = {f"gradient of {name}": t for name, t in named.items() if t.requires_grad}
    gradients = torch.autograd.grad(
        results, list(sources.values()), weights, materialize_grads=True
    )
    return values, dict(zip(sources, gradients, strict=True))


def _numbered(name: str, values: object) -> dict[str, Tensor]:
    tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]
    return {
        f"{name} {index}": t.long() if t.dtype == torch.bool else t
        for index, t in enumerate(tensors)
    }
