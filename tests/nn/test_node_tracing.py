"""Shapes of a graph's nodes, and errors that name them."""

import pickle

import pytest
import torch
from torch.nn import Linear
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from rnnlab import nn


class Failing(torch.nn.Module):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def forward(self, x):
        raise self.error


def nested(layer):
    inner = nn.Graph("x", {"f": layer}, {"z": "f(x)"}, "z")
    return nn.Graph("x", {"inner": nn.Sequential([inner])}, {"y": "inner(x) * 2"}, "y")


def summing(backend):
    cell = nn.GraphCell({"h": 4}, nodes={"s": "tanh(x + h)"}, next={"h": "s"}, outputs="s")
    return nn.Recurrent(cell, backend)


def test_shapes_of_nested_graphs_and_of_several_results():
    inner = nn.Graph(
        "x", nodes={"a, _": "split(x, [1, 3])", "p": "split(x, 2)"}, outputs=["a", "p"]
    )
    graph = nn.Graph("x", {"inner": inner}, {"y, _": "inner(x)"}, "y")
    with nn.trace_shapes(graph) as trace:
        graph(torch.ones(5, 4))
        nested(Linear(4, 4))(torch.ones(5, 4))  # no part of `graph`
    graph(torch.ones(6, 4))
    assert [(node.graph, node.node, node.shapes) for node in trace] == [
        ("layers.inner", "a, _", {"a": [5, 1]}),
        ("layers.inner", "p", {"p[0]": [5, 2], "p[1]": [5, 2]}),
        ("", "y, _", {"y": [5, 1]}),
    ]


@pytest.mark.parametrize("backend", nn.BACKENDS)
def test_a_cell_is_traced_once_on_any_back_end_which_is_then_restored(backend):
    layer, x = summing(backend), torch.randn(6, 2, 4)
    expected = layer(x)
    with nn.trace_shapes(layer) as outer, nn.trace_shapes(layer.cell) as inner:
        assert_close(layer(x), expected)
    assert outer == [nn.TracedNode("cell", "s", "tanh(x + h)", {"s": [2, 4]})]
    assert [node.shapes for node in inner] == [{"s": [2, 4]}]
    assert layer.explain(x).backend == ("eager" if backend == "eager" else "compiled")


def test_a_trace_keeps_the_nodes_before_a_failure():
    graph = nn.Graph("x", nodes={"a": "concat(x, x)", "y": "a + x"}, outputs="y")
    with pytest.raises(nn.NodeError), nn.trace_shapes(graph) as trace:
        graph(torch.ones(2, 3))
    assert [node.shapes for node in trace] == [{"a": [2, 6]}]


@pytest.mark.parametrize("error", [KeyError("k"), AssertionError(), OSError("disk")])
def test_any_error_names_the_path_of_nodes_and_keeps_its_cause(error):
    with pytest.raises(nn.NodeError) as caught:
        nested(Failing(error))(torch.ones(2))
    where = f"node 'y' (inner(x) * 2) > node 'z' (f(x)): {type(error).__name__}"
    assert str(caught.value).startswith(where)
    assert caught.value.__cause__ is error
    assert pickle.loads(pickle.dumps(caught.value)).nodes == ("y", "z")


def test_an_error_in_a_cell_is_named_after_the_compiler_gives_up():
    cell = nn.GraphCell({"h": 2}, {"f": Linear(5, 2)}, {"s": "f(h) + x"}, {"h": "s"}, "s")
    graph = nn.Graph("x", {"rnn": nn.Recurrent(cell)}, {"y": "rnn(x)"}, "y")
    with pytest.raises(nn.NodeError) as caught:
        graph(torch.ones(6, 3, 2))
    assert caught.value.nodes == ("y", "s")


def test_an_interrupt_passes_unchanged():
    with pytest.raises(KeyboardInterrupt):
        nested(Failing(KeyboardInterrupt()))(torch.ones(2))


def test_a_graph_works_under_activation_checkpointing():
    graph, x = nested(Linear(3, 3)), torch.randn(2, 3, requires_grad=True)
    gradient = torch.autograd.grad(checkpoint(graph, x, use_reentrant=False).sum(), x)
    assert_close(gradient, torch.autograd.grad(graph(x).sum(), x))
