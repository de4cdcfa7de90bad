import copy
import pickle

import pytest
import torch
from torch.nn import Linear, MSELoss
from torch.testing import assert_close

from rnnlab import nn


def recurrent():
    return nn.Recurrent(nn.GRUCell(3, 3), "eager")


def test_operators_functions_and_numbers():
    nodes = {
        "a, _, b": "split(x, [1, 2, 3])",
        "y": """-a ** 2 / sqrt(4) + max(0, b) * clamp(b, max=0.5)
                - where(b >= 0, softmax(b), mean(b)) + 1e-3""",
    }
    x = torch.randn(4, 6)
    a, b = x[:, :1], x[:, 3:]
    chosen = torch.where(b >= 0, b.softmax(1), b.mean(1, keepdim=True))
    expected = -(a**2) / 2 + b.relu() * b.clamp(max=0.5) - chosen + 1e-3
    assert_close(nn.Graph("x", nodes=nodes, outputs="y")(x), expected)


def test_a_loss_and_recurrent_layers_as_nodes():
    rnn, head = recurrent(), Linear(3, 1)
    graph = nn.Graph(
        inputs=["x", "target"],
        layers={"rnn": rnn, "head": head, "mse": MSELoss()},
        nodes={"loss": "mse(y, target)", "y": "head(rnn(x + rnn(x)))"},
        outputs=["y", "loss"],
    )
    x, target, mask = torch.randn(6, 2, 3), torch.randn(6, 2, 1), torch.rand(6, 2) < 0.7
    lower, lower_state = rnn(x, mask=mask)
    upper, upper_state = rnn(x + lower, mask=mask)
    expected = (head(upper), (head(upper) - target).square().mean())
    assert_close(
        graph(x, target, mask=mask), (expected, {"rnn": lower_state, "rnn#2": upper_state})
    )

    _, state = graph((x[:2], target[:2]), None, mask[:2])
    assert_close(graph(x[2:], target[2:], state, mask[2:])[0][0], expected[0][2:])
    with pytest.raises(ValueError, match=r"keys among \['rnn', 'rnn#2'\]"):
        graph(x, target, {"lstm": lower_state})


def test_state_and_masks_pass_through_nested_containers():
    inner = nn.Graph("x", {"rnn": recurrent()}, {"y": "x + rnn(x)"}, "y")
    model = nn.Sequential(
        {"first": Linear(3, 3), "inner": inner, "last": nn.Sequential([recurrent()])}
    )
    x, reset = torch.randn(6, 2, 3), torch.rand(6, 2) < 0.3
    first, state = model(x[:2], reset=reset[:2])
    second, state = model(x[2:], state, reset=reset[2:])
    assert_close((torch.cat([first, second]), state), model(x, reset=reset))
    assert not torch.allclose(model(x)[0], model(x, reset=reset)[0])
    assert isinstance(nn.Sequential([Linear(3, 3)])(x), torch.Tensor)


def test_a_cell_as_a_layer_of_a_graph_cell_with_two_inputs():
    lstm = nn.LSTMCell(3, 4)
    nodes = {"y, (h2, c2)": "lstm(a * b, (h, c))"}
    after = {"h": "h2", "c": "c2"}
    cell = nn.GraphCell({"h": 4, "c": 4}, {"lstm": lstm}, nodes, after, "y", inputs=["a", "b"])
    a, b = torch.randn(5, 2, 3), torch.randn(5, 2, 3)
    assert_close(nn.Recurrent(cell, "eager")((a, b))[0], nn.Recurrent(lstm, "eager")(a * b)[0])


def test_earlier_outputs_stay_intact_when_fed_back():
    graph = nn.Graph("x", {"f": Linear(3, 3)}, {"y": "x + f(x)"}, "y")
    first = graph(torch.randn(2, 3))
    kept = first.clone()
    graph(graph(first)).sum().backward()
    assert torch.equal(first, kept)


def test_parts_may_have_names_that_modules_reserve():
    layers = {name: Linear(2, 2) for name in ("update", "forward", "values", "training")}
    graph = (
        nn.Graph("x", layers, {"y": "update(forward(values(training(x))))"}, "y").eval().double()
    )
    x = torch.randn(3, 2).double()
    expected = torch.nn.Sequential(*reversed(layers.values()))(x)
    for each in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        each.load_state_dict(graph.state_dict())
        assert_close(each(x), expected)
    assert graph.get_parameter("layers.forward.weight") is layers["forward"].weight


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"y": "f(a)", "a": "x + y"}, "cycle: '.' -> '.' -> '.'"),
        ({"y": "f(y)"}, "cycle: 'y' -> 'y'"),
        ({"gate": "f(x)", "y": "gaet"}, "node 'y': 'gaet' is an unknown name; did you mean 'gate'"),
        ({"y": "sigmod(f(x))"}, "node 'y': unknown layer or function 'sigmod'; .*'sigmoid'"),
        ({"y": "f(x)", "spare": "x"}, "node 'spare' is never used"),
        ({"y": "x"}, "layer 'f' is never called"),
        ({"z": "f(x)"}, "output 'y' is not a node"),
        ({"y": "f(x, x)"}, "node 'y': layer 'f' cannot take 2 input"),
        ({"y": "tanh(f(x), x)"}, r"node 'y': wrong inputs for tanh\(x\)"),
        ({"y": "f"}, "node 'y': 'f' is a layer"),
        ({"y": "f(x)", "y, b": "split(x, 2)"}, "node 'y, b': 'y' already names"),
        ({"x": "f(x)"}, "node 'x': 'x' already names an input"),
        ({"y": "f(x"}, "node 'y': cannot read"),
        ({"y": 3}, "node 'y': .* must be text"),
        ({"y.z": "f(x)"}, "node 'y.z': .* must be a name"),
        ({"y": "f(x).sum()"}, "not allowed"),
        ({"y": "f(x)[0]"}, "not allowed"),
        ({"y": "f(x) + 'text'"}, "not allowed"),
        ({"y": "f(*x)"}, "not allowed"),
        ({"y": "print(f(x))"}, "unknown layer or function 'print'"),
        ({"y": "f(x)" + "+x" * 200}, "nests more than 100"),
        ({"y": "f(x)" + " + x" * 1000}, "the limit is 2000"),
    ],
)
def test_wiring_errors_name_the_node(nodes, message):
    with pytest.raises(nn.GraphError, match=message):
        nn.Graph("x", {"f": Linear(2, 2)}, nodes, "y")


def test_wrong_input_counts():
    pair = nn.Graph(["a", "b"], nodes={"y": "a + b"}, outputs="y")
    with pytest.raises(nn.GraphError, match=r"takes 2 input\(s\) \(a, b\), got 1"):
        pair(torch.ones(2))
    with pytest.raises(nn.GraphError, match=r"node 'y': layer 'pair' takes 2"):
        nn.Graph("x", {"pair": pair}, {"y": "pair(x)"}, "y")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"y, b": "split(x, 2)"}, "node 'y, b' .*width of 3 into 2 equal parts"),
        ({"y, b": "split(x, 3)"}, "names 2 results, but its expression gives 3"),
        ({"y, b": "x"}, "names 2 results, but its expression gives 1"),
        ({"y": "split(x, 3) * 2"}, "node 'y' .*unpack"),
        ({"y": "x + concat(x, x)"}, "node 'y' .*must match"),
    ],
)
def test_errors_while_running_name_the_node(nodes, message):
    with pytest.raises(nn.GraphError, match=message):
        nn.Graph("x", nodes=nodes, outputs="y")(torch.ones(2, 3))


def test_a_graph_cell_checks_its_states():
    def cell(state, after):
        return nn.GraphCell(state, nodes={"y": "x"}, next=after, outputs="y")

    with pytest.raises(nn.GraphError, match="state 'h' needs the node"):
        cell({"h": 2}, {})
    with pytest.raises(nn.GraphError, match="'hid' is not a state; did you mean 'hidden'"):
        cell({"hidden": 2}, {"hid": "y"})
    with pytest.raises(nn.GraphError, match="'z' is not a node"):
        cell({"h": 2}, {"h": "z"})
    with pytest.raises(nn.GraphError, match="positive width"):
        cell({"h": 0}, {"h": "y"})
    with pytest.raises(
        nn.GraphError, match=r"node 'y' has the size \[3\].*'h', whose size is \[2\]"
    ):
        nn.Recurrent(cell({"h": 2}, {"h": "y"}))(torch.ones(4, 2, 3))


def test_comparisons_and_whole_numbers_in_arithmetic():
    nodes = {
        "a, b": "split(x, [3 * 1 - 1, 2])",
        "k": "4",
        "y": "(a > 0) + (a > 1) + (1 - (b > 0)) / sqrt(k)",
    }
    y = nn.Graph("x", nodes=nodes, outputs="y")(torch.tensor([[2.0, 0.5, -1, 1]]))
    assert_close(y, torch.tensor([[2.5, 1]]))
