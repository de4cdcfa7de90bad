"""Inputs of a stream that were computed from its own earlier results, as its state is.

An edge from such an input into the caller's graph would keep every earlier call alive. So the
stream takes that stretch of graph into its own care, and links only to what lies at its far end.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

_ACCUMULATE = torch._C._functions.AccumulateGrad


def _edges(tensors: Sequence[Tensor], stop: Callable[[Any], bool]) -> Iterator[tuple[Any, int]]:
    """Each `(node, output)` that a gradient of `tensors` reaches, but none behind `stop`."""
    pending: list[Any] = [(tensor.grad_fn, tensor.output_nr) for tensor in tensors]
    seen, expanded = set(), set()
    while pending:
        edge = node, _ = pending.pop()
        if node is not None and edge not in seen:
            seen.add(edge)
            yield edge
            if node not in expanded and not stop(node):
                expanded.add(node)
                pending += node.next_functions


def leaves_of(
    tensors: Sequence[Tensor], stop: Callable[[Any], bool] = lambda _: False
) -> list[Tensor]:
    """Every tensor that a gradient of `tensors` can end in: parameters, and whatever else."""
    found = {id(t): t for t in tensors if t.is_leaf and t.requires_grad}
    for node, _ in _edges(tensors, stop):
        if type(node) is _ACCUMULATE:
            found[id(node.variable)] = node.variable
    return list(found.values())


@dataclass
class Feedback:
    """An input, the stream's `results` that it comes from, and the `leaves` it used on the way."""

    tensor: Tensor
    results: list[GradientEdge]
    leaves: list[Tensor]

    @classmethod
    def of(cls, tensor: Tensor, is_own: Callable[[Any], bool], since: int) -> "Feedback | None":
        """`is_own` tells the stream's nodes; none is older than the sequence number `since`."""
        edges = _edges([tensor], lambda node: is_own(node) or node._sequence_nr() < since)
        results = [GradientEdge(node, output) for node, output in edges if is_own(node)]
        return cls(tensor, results, leaves_of([tensor], is_own)) if results else None

    def gradients(self, grad: Tensor | None) -> list[Tensor | None]:
        """For the results and then the leaves. The stream's own nodes must pass nothing on."""
        ends: list[Any] = [*self.results, *self.leaves]
        if grad is None or self.results[0].node is self.tensor.grad_fn:
            return [grad] * len(ends)
        return list(
            torch.autograd.grad(self.tensor, ends, grad, retain_graph=True, allow_unused=True)
        )
