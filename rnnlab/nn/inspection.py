"""Looking inside a model as it runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import keystr, tree_leaves_with_path

from rnnlab.nn.graph.expression import parse_targets, target_names
from rnnlab.nn.graph.module import Equations
from rnnlab.nn.graph.observers import observe_nodes
from rnnlab.nn.recurrent import Recurrent, set_backend

Shapes = dict[str, list[int]]


@dataclass(frozen=True)
class TracedNode:
    """A node that ran. `graph` is its graph's name in `named_modules`."""

    graph: str
    node: str
    equation: str
    shapes: Shapes


@contextmanager
def trace_shapes(model: nn.Module) -> Iterator[list[TracedNode]]:
    """Lists the nodes of every graph and graph cell in `model`, in the order in which they finish.

    A node that runs again is listed again only if its shapes differ. Generated code has no nodes,
    so recurrent layers run their plain loop meanwhile, whatever their back end.

    >>> import torch
    >>> from rnnlab.nn import Graph
    >>> graph = Graph("x", nodes={"a, b": "split(x, 2)", "y": "a * b"}, outputs="y")
    >>> with trace_shapes(graph) as trace:
    ...     y = graph(torch.ones(3, 8))
    >>> [node.shapes for node in trace]
    [{'a': [3, 4], 'b': [3, 4]}, {'y': [3, 4]}]
    """
    paths = {id(module): path for path, module in model.named_modules()}
    trace: list[TracedNode] = []

    @contextmanager
    def record(graph: Equations, key: str, values: Mapping[str, Any]) -> Iterator[None]:
        yield
        if id(graph) in paths:
            results = {name: values[name] for name in target_names(parse_targets(key))}
            node = TracedNode(paths[id(graph)], key, graph.nodes[key], shapes_of(results))
            if node not in trace:
                trace.append(node)

    with plain_loops(model), observe_nodes(record):
        yield trace


@contextmanager
def plain_loops(model: nn.Module) -> Iterator[None]:
    """Run every recurrent layer of `model` on the eager back end for a while."""
    backends = {m: m.backend for m in model.modules() if isinstance(m, Recurrent)}
    set_backend(model, "eager")
    try:
        yield
    finally:
        for layer, backend in backends.items():
            layer.backend = backend


def named_tensors(values: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors in `values`. Those inside a tuple or a dict get names such as `parts[0]`."""
    return {
        f"{name}{keystr(path)}": leaf
        for name, value in values.items()
        for path, leaf in tree_leaves_with_path(value)
        if isinstance(leaf, Tensor)
    }


def shapes_of(values: Mapping[str, Any]) -> Shapes:
    return {name: list(tensor.shape) for name, tensor in named_tensors(values).items()}
