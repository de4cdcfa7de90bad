import random
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
import torch
from torch.nn import Dropout, Linear, Module

from rnnlab import nn
from rnnlab.run.diagram import draw
from rnnlab.run.diagram.layout import Item, arrange
from rnnlab.run.diagram.record import record_blocks
from rnnlab.tasks import Inputs

X = torch.ones(5, 2, 4)


class Residual(nn.Cell):
    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def initial_state(self, batch_size):
        return self.cell.initial_state(batch_size)

    def forward(self, x, state):
        y, state = self.cell(x, state)
        return x + y, state


class Smoothed(Residual):
    def forward(self, x, state):
        y = torch.lerp(state, self.cell(x, state)[0], 0.5)
        return y, y


class Wired(Module):
    """A user's container, whose `forward` is `function`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.function(self, x)


def recurrent(cell=None):
    return nn.Recurrent(cell or nn.GRUCell(4, 4), "eager")


def block_of(model, name="model"):
    return next(block for block in record_blocks(model, Inputs((X,))).walk() if block.name == name)


def names(edges):
    def name(block):
        return block.kind if block.kind in ("entry", "exit") else block.name

    return sorted(f"{name(source)} > {name(target)}" for source, target in edges)


def texts(model):
    return [e.text for e in ElementTree.fromstring(draw(model, Inputs((X,)))).iter() if e.text]


def test_a_stack_is_drawn_once_however_many_steps_it_takes():
    stack = nn.MultiRNNCell({"a": nn.LSTMCell(4, 3, layer_norm=True), "d": Dropout()})
    page = record_blocks(recurrent(stack), Inputs((torch.ones(300, 2, 4),)))
    (cell,) = (block for block in page.walk() if block.name == "cell")
    assert cell.calls == 300 and not cell.feedback
    assert names(cell.edges) == ["a > d", "d > exit", "entry > a"]
    assert cell.children[1].state == {".hidden": [2, 3], ".cell": [2, 3]}
    assert not cell.children[1].children


def test_a_graph_cell_shows_fan_out_and_feedback():
    nodes = {"f": "sigmoid(x + h)", "new": "f * h"}
    cell = nn.GraphCell({"h": 4}, nodes=nodes, next={"h": "new"}, outputs="new")
    block = block_of(recurrent(cell), "cell")
    assert names(block.edges) == ["f > new", "h > f", "h > new", "new > exit", "x > f"]
    assert names(block.feedback) == ["new > h"]
    assert {"= sigmoid(x + h)", "[2, 4]", "[5, 2, 4]", "[eager]"} <= set(texts(recurrent(cell)))


def test_a_wrapper_shows_the_state_only_if_it_computes_with_it():
    block = block_of(recurrent(Residual(nn.GRUCell(4, 4))), "cell")
    assert names(block.edges) == ["+ > exit", "cell > +", "entry > +", "entry > cell"]
    block = block_of(recurrent(Smoothed(nn.GRUCell(4, 4))), "cell")
    assert "state > lerp" in names(block.edges) and names(block.feedback) == ["lerp > state"]


@pytest.mark.parametrize(
    ("function", "edges"),
    [
        (
            lambda m, x: torch.cat([m.a(x)[0], m.b(x)[0]], -1),
            ["a > concat", "b > concat", "concat > exit", "entry > a", "entry > b"],
        ),
        (lambda m, x: m.b(x, m.a(x)[1])[0], ["a > b", "b > exit", "entry > a", "entry > b"]),
        (lambda m, x: m.drop(x) + x, ["+ > exit", "drop > +", "entry > +", "entry > drop"]),
        (lambda m, x: m.drop(m.drop(x)), ["drop > drop", "drop > exit", "entry > drop"]),
    ],
    ids=["parallel", "encoder and decoder", "skip around an identity", "called twice"],
)
def test_the_flow_in_a_users_container_is_found(function, edges):
    assert (
        names(block_of(Wired(function, a=recurrent(), b=recurrent(), drop=Dropout())).edges)
        == edges
    )


def test_a_users_loop_is_folded():
    def iterate(m, x):
        for _ in range(3):
            x = m.b(m.a(x))
        return x

    block = block_of(Wired(iterate, a=Linear(4, 4), b=Linear(4, 4)))
    assert [child.calls for child in block.children if child.module] == [3, 3]
    assert names(block.feedback) == ["b > a"]


def test_a_loop_over_different_layers_is_not_folded():
    def residuals(m, x):
        for layer in m.stack:
            x = x + layer(m.drop(x))
        return x

    stack = torch.nn.ModuleList([Linear(4, 4), Linear(4, 4)])
    block = block_of(Wired(residuals, stack=stack, drop=Dropout()))
    drawn = [child.name for child in block.children[1:-1]]
    assert drawn == ["drop", "stack[0]", "+", "drop", "stack[1]", "+"] and not block.feedback


def test_shared_layers_and_tied_weights_are_marked():
    f, tied, own = Linear(4, 4), Linear(4, 4), Linear(4, 4)
    tied.weight = own.weight
    graph = nn.Graph("x", {"f": f}, {"y": "f(x)"}, "y")
    found = texts(nn.Sequential([f, f, graph, tied, own, Linear(4, 1)]))
    assert found.count("shared W1") == 3 and found.count("shared W2") == 2
    assert "49 parameters" in found


def test_names_stay_text():
    found = texts(nn.Sequential({'<script>&"': Linear(4, 4), "a\0b": Dropout()}))
    assert '<script>&"' in found and r"a\x00b" in found


def test_drawing_is_repeatable_and_leaves_the_model_as_it_was():
    norm = torch.nn.BatchNorm1d(4)
    model = nn.Sequential([nn.Recurrent(Residual(nn.GRUCell(4, 4))), nn.VecsToVecs(norm)])
    first = draw(model, Inputs((X[:2],)))
    assert first == draw(model, Inputs((X[:2],)))
    assert norm.training and norm.num_batches_tracked == 0 and model.layers[0].backend == "auto"
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.mark.parametrize("seed", range(30))
def test_no_box_meets_another_box_or_an_edge(seed):
    rng = random.Random(seed)
    items = [Item(rng.uniform(18, 90), rng.uniform(18, 90), rng.uniform(22, 80)) for _ in range(12)]
    edges = [edge for edge in combinations(items, 2) if rng.random() < 0.25]
    layout = arrange(items, edges, [tuple(rng.choices(items, k=2)) for _ in range(3)])

    def meets(item, left, top, right, bottom):
        across = left < item.x + item.right - 0.01 and right > item.x - item.left + 0.01
        return across and top < item.y + item.height - 0.01 and bottom > item.y + 0.01

    for a, b in combinations(items, 2):
        assert not meets(a, b.x - b.left, b.y, b.x + b.right, b.y + b.height)
    for route in layout.routes + layout.returns:
        for (x0, y0), (x1, y1) in pairwise(route):
            bounds = min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)
            assert not any(meets(item, *bounds) for item in items)
            assert 0 <= x1 <= layout.width
