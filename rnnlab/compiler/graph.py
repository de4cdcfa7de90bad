"""A traced step as a `torch.fx` graph, with the few facts about each node that the passes need."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from rnnlab.compiler.noise import seeded_uniform
from rnnlab.compiler.operations import aten, draw, family, is_random
from rnnlab.compiler.target import Target
from rnnlab.compiler.trees import Form

_SIZED = {
    aten.reshape,
    aten.expand,
    aten.full,
    aten.repeat,
    aten.rand,
    aten.randn,
    draw,
    seeded_uniform,
}


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass
class Trace:
    """One step at one batch size.

    A placeholder's `meta` has its `position` among the call's tensors, or its `literal` value.
    Every node has an `origin` in the user's code, and a `spec` unless it yields several tensors.
    """

    graph: Graph
    batch: int
    target: Target
    arguments: list[Node]
    """The sequences, the states and then the constants of the call."""
    sequences: list[Node]
    states: list[Node]
    output_form: Form

    @property
    def _results(self) -> Any:
        return self.graph.output_node().args[0]

    @property
    def outputs(self) -> list[Node]:
        return list(self._results[0])

    @property
    def next(self) -> dict[Node, Node]:
        """For each state, the node that replaces it."""
        return dict(zip(self.states, self._results[1], strict=True))

    @cached_property
    def inputs(self) -> list[Node]:
        return self.graph.find_nodes(op="placeholder")

    @cached_property
    def given(self) -> list[tuple[Node, int]]:
        return [(node, node.meta["position"]) for node in self.inputs if "position" in node.meta]

    @cached_property
    def literals(self) -> dict[Node, Tensor]:
        return {node: node.meta["literal"] for node in self.inputs if "position" not in node.meta}

    def varying(self) -> set[Node]:
        """The nodes whose value may differ from step to step."""
        found = {*self.sequences, *(s for s, after in self.next.items() if after is not s)}
        for node in self.operations():
            if is_random(node.target) or not found.isdisjoint(node.all_input_nodes):
                found.add(node)
        return found

    def per_row(self) -> set[Node]:
        """The nodes that seem to have the batch on their first axis.

        A guess from shapes. A wrong one fails the lowering's proof, so it is never wrong code.
        """
        derived = set(self.arguments)
        for node in self.operations():
            if node.target is aten.full.default or not derived.isdisjoint(node.all_input_nodes):
                derived.add(node)
        shapes = {node: spec(node).shape for node in self.graph.nodes if "spec" in node.meta}
        return {n for n, s in shapes.items() if s[:1] == (self.batch,) and (s[1:] or n in derived)}

    def operations(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.op == "call_function"]


def spec(node: Node) -> Spec:
    return node.meta["spec"]


def is_weight_product(node: Node, varying: Container[Any]) -> bool:
    """Whether it multiplies what differs from step to step by what does not."""
    is_product = node.target is aten.mm.default
    return is_product and node.args[0] in varying and node.args[1] not in varying


def apply(node: Node, values: Mapping[Node, Any]) -> Any:
    """The result of one operation, given the values of its inputs."""
    # A trace holds no copies, and some kernels assume the layout that a copy once gave them.
    fetch = (lambda n: values[n].contiguous()) if node.meta.get("dense") else values.__getitem__
    args, kwargs = map_arg((node.args, node.kwargs), fetch)
    return node.target(*args, **kwargs)  # type: ignore[operator]


def input_values(trace: Trace, tensors: Sequence[Tensor | None]) -> dict[Node, Any]:
    return trace.literals | {node: tensors[position] for node, position in trace.given}


def run_nodes(nodes: Iterable[Node], values: dict[Node, Any]) -> dict[Node, Any]:
    for node in nodes:
        if node.op == "call_function":
            values[node] = apply(node, values)
    return values


def same_program(first: Trace, second: Trace) -> bool:
    """Whether two traces differ in nothing but their batch size."""
    if len(first.graph.nodes) != len(second.graph.nodes):
        return False
    twins = dict(zip(first.graph.nodes, second.graph.nodes, strict=True))

    def same(a: Any, b: Any, any_size: bool) -> bool:
        if isinstance(a, Node):
            return twins[a] is b
        if isinstance(a, tuple | list) and isinstance(b, tuple | list):
            if any_size and all(isinstance(extent, int) for extent in (*a, *b)):
                return True  # Sizes are compared through the shapes that they produce.
            return len(a) == len(b) and all(same(x, y, any_size) for x, y in zip(a, b, strict=True))
        return repr(a) == repr(b)

    def same_shape(a: Spec, b: Spec) -> bool:
        return (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)) and all(
            x == y or x * second.batch == y * first.batch
            for x, y in zip(a.shape, b.shape, strict=True)
        )

    return all(
        a.target == b.target
        and same(a.args, b.args, family(a.target) in _SIZED)
        and same(list(a.kwargs.items()), list(b.kwargs.items()), any_size=False)
        and a.meta.get("position") == b.meta.get("position")
        and ("literal" not in a.meta or torch.equal(a.meta["literal"], b.meta["literal"]))
        and ("spec" not in a.meta or same_shape(spec(a), spec(b)))
        for a, b in twins.items()
    )
