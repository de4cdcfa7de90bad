import pytest
import torch
from agreement import FunctionCell
from torch.testing import assert_close

from rnnlab import nn


def test_a_stack_collects_the_penalties_of_its_cells():
    lower = nn.regularize(nn.GRUCell(3, 4), l1=0.1)
    upper = nn.regularize(nn.LSTMCell(4, 4), l2={"weight_hh": 0.2, "bias*": 0.4})
    stack = nn.MultiRNNCell([lower, nn.MultiRNNCell([upper, upper]), nn.RNNCell(4, 2)])
    nn.weight_penalty(nn.Recurrent(stack)).backward()
    assert_close(lower.weight_ih.grad, 0.1 * lower.weight_ih.sign())
    assert_close(upper.weight_hh.grad, 0.2 * upper.weight_hh)
    assert_close(upper.bias_hh.grad, 0.4 * upper.bias_hh)
    assert lower.bias_ih.grad is upper.weight_ih.grad is stack.cells[2].weight_hh.grad is None


def test_resetting_a_stack_reaches_every_cell_and_keeps_its_rules():
    lower = nn.initialize(nn.LSTMCell(4, 4, layer_norm=True), {"weight_hh": "orthogonal(gain=2)"})
    graph = nn.GraphCell({"h": 4}, {"f": torch.nn.Linear(4, 4)}, {"y": "f(x)"}, {"h": "y"}, "y")
    stack = nn.MultiRNNCell([lower, nn.MultiRNNCell([nn.Zoneout(nn.GRUCell(4, 4)), graph])])
    nn.initialize(stack, {"weight_hh": "uniform(2, 3)", "bias_ih": 0.5})
    for weight in stack.parameters():
        weight.data.fill_(7)
    stack.reset_parameters()
    assert all((weight != 7).all() for weight in stack.parameters())
    assert_close(lower.weight_hh.T @ lower.weight_hh, 4 * torch.eye(4))
    inner = stack.cells[1].cells[0].cell
    assert (inner.weight_hh >= 2).all() and (inner.bias_ih == 0.5).all()


def test_a_cell_that_cannot_be_reset_says_so():
    cell = FunctionCell(torch.tanh)
    cell.gain = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(TypeError, match="FunctionCell has parameters but no reset_parameters"):
        nn.MultiRNNCell([cell]).reset_parameters()


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"wieght*": 0}, "matches no parameter; the parameters are: weight_ih"),
        ("orthogonl", "cannot read the scheme 'orthogonl'"),
        ("uniform(a)", "cannot read the scheme"),
        ("orthogonal", "cannot initialise bias_ih with orthogonal"),
    ],
)
def test_bad_rules_are_named(rules, message):
    with pytest.raises(ValueError, match=message):
        nn.initialize(nn.GRUCell(2, 2), rules)
