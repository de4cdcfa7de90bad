"""Which tensors a blocked loop takes, and where in them its inputs lie.

The loop takes over the products that only it reads, and reads views of a weight in place. Autograd
then has one node for the whole layer, rather than one for every transpose and slice.
"""

import operator
from collections.abc import Collection
from copy import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.graph import Trace, apply, is_weight_product, spec
from rnnlab.compiler.operations import aten, family
from rnnlab.compiler.program import Extent
from rnnlab.compiler.schedule import Stage

_VIEWS = {aten.t, aten.select, aten.slice, aten.split, aten.split_with_sizes, operator.getitem}


class Source(NamedTuple):
    """A tensor of the call. Its `shape` leaves out the steps and rows."""

    node: Node
    extent: Extent
    shape: tuple[int, ...]
    needs_grad: bool


class View(NamedTuple):
    source: int
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


class Feed(NamedTuple):
    """An input that is a sequence times `weights`, which stand side by side."""

    source: int
    weights: list[View]


class Wiring:
    """Each input of the loop, by its position, is in `views`, `feeds` or `lookups`."""

    def __init__(
        self, trace: Trace, stage: Stage, loop: FusedLoop, needs_grad: Collection[Node]
    ) -> None:
        self.sources: list[Source] = []
        self.views: dict[int, View] = {}
        self.feeds: dict[int, Feed] = {}
        self.lookups: dict[int, tuple[int, int]] = {}
        """The sources of its keys and of its table."""
        self._needs_grad = needs_grad
        varying = trace.varying()
        for i, (node, (extent, _, _)) in enumerate(zip(stage.inputs, loop.boundary, strict=False)):
            if extent is Extent.SHARED:
                self.views[i] = self._view(node, is_matrix=node in stage.weights)
            elif (
                is_weight_product(node, varying)
                and spec(node) == ((trace.batch, *spec(node).shape[1:]), loop.dtype)
                and all(spec(node.all_input_nodes[1]).shape)
                and set(node.users) <= set(stage.nodes)
            ):
                sequence, weight = node.all_input_nodes
                weights = [self._view(part, is_matrix=True) for part in _side_by_side(weight)]
                self.feeds[i] = Feed(self._add(sequence, extent), weights)
            else:
                self.views[i] = View(self._add(node, extent))

    def folded(self, i: int, rows: int) -> Self:
        """With keys for the sequence of the feed `i`, and one more source: a table of products."""
        other, (source, weights) = copy(self), self.feeds[i]
        node, width = self.sources[source].node, sum(weight.shape[1] for weight in weights)
        other.sources = [*self.sources, Source(node, Extent.SHARED, (rows, width), True)]
        other.sources[source] = Source(node, Extent.SEQUENCE, (), False)
        other.feeds = {j: feed for j, feed in self.feeds.items() if j != i}
        other.lookups = self.lookups | {i: (source, len(self.sources))}
        return other

    def _add(self, node: Node, extent: Extent) -> int:
        shape = spec(node).shape[extent is not Extent.SHARED :]
        source = Source(node, extent, shape, node in self._needs_grad)
        # Only a weight's gradient adds up in place.
        if extent is not Extent.SHARED or source not in self.sources:
            self.sources.append(source)
            return len(self.sources) - 1
        return self.sources.index(source)

    def _view(self, node: Node, is_matrix: bool) -> View:
        base, view = _as_view(node)
        if not (1 in view.stride() if is_matrix else view.is_contiguous()):
            base, view = node, _stand_in(node)
        offset = int(view.storage_offset())
        return View(self._add(base, Extent.SHARED), offset, tuple(view.shape), view.stride())


def _side_by_side(weight: Any) -> list[Node]:
    if weight.target is aten.cat.default and weight.args[1:] == (1,):
        parts = weight.args[0]
        if all(len(spec(p).shape) == 2 and spec(p).dtype == spec(weight).dtype for p in parts):
            return [part for part in parts if spec(part).shape[1]]
    return [weight]


def _as_view(node: Node) -> tuple[Node, Any]:
    """The tensor that `node` is a view of, and that view of a contiguous tensor of its shape."""
    if family(node.target) in _VIEWS:
        (source,) = node.all_input_nodes
        if "spec" in source.meta or family(source.target) in _VIEWS:
            base, view = _as_view(source)
            return base, apply(node, {source: view})
    return node, _stand_in(node)


def _stand_in(node: Node) -> Tensor:
    return torch.empty(spec(node).shape, device="meta")
