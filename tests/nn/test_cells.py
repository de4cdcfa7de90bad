"""The cells that no reference case covers, and the wrappers, against their definitions."""

import pytest
import torch
from agreement import FunctionCell, assert_agrees, sequence
from torch.testing import assert_close

from rnnlab import nn

BACKENDS = pytest.mark.parametrize("backend", ["eager", "compiled"])


def run(cell, x, state=None, backend="eager"):
    return nn.Recurrent(cell, backend)(x, state)[0]


@pytest.mark.parametrize("heads", [1, 3])
def test_slstm_equals_its_unstabilised_form(heads):
    cell, x = nn.SLSTMCell(4, 6, heads).double(), 3 * sequence(7, 2, 4)
    blocks = [torch.block_diag(*gate.chunk(heads)) for gate in cell.weight_hh.chunk(4)]
    h = c = n = torch.zeros(2, 6).double()
    for step in x:
        gates = step @ cell.weight_ih.T + h @ torch.cat(blocks).T + cell.bias_ih + cell.bias_hh
        i, f, z, o = gates.chunk(4, 1)
        c, n = f.sigmoid() * c + i.exp() * z.tanh(), f.sigmoid() * n + i.exp()
        h = o.sigmoid() * c / n
    y = run(cell, x)[-1]
    assert_close(y, h)
    assert_close(*(torch.autograd.grad(v.sum(), list(cell.parameters())) for v in (y, h)))


@pytest.mark.parametrize("start", [0.0, 2.0, -2.0])
def test_min_gru_equals_its_closed_form(start):
    cell, x = nn.MinGRUCell(5, 19).double(), sequence(9, 2, 5)
    z, candidate = cell.gates(x).chunk(2, 2)
    kept = (1 - z.sigmoid()).cumprod(0)
    expected = kept * (start + (z.sigmoid() * candidate / kept).cumsum(0))
    assert_close(run(cell, x, torch.full((2, 19), start).double(), "compiled"), expected)


def test_the_forget_bias_is_an_offset_of_that_gate():
    cell, plain, x = nn.LSTMCell(3, 4, forget_bias=2.0), nn.LSTMCell(3, 4), torch.randn(5, 2, 3)
    plain.load_state_dict(cell.state_dict())
    plain.bias_ih.data[4:8] += 2
    assert_close(run(cell, x, backend="auto"), run(plain, x))


@pytest.mark.parametrize("grid", [(4, 5), (3, 4, 3)])
def test_conv_lstm_is_an_lstm_on_every_neighbourhood(grid):
    cell = nn.ConvLSTMCell(2, 3, grid, peepholes=True).double()
    dense = nn.LSTMCell(2 * 3 ** len(grid), 3, peepholes=True).double()
    x, h, c = sequence(1, 2, *grid), sequence(1, 3, *grid), sequence(1, 3, *grid)
    for name, weight in cell.named_parameters():
        getattr(dense, name).data = weight.flatten(1) if weight.dim() > 1 else weight
    around, centre = (..., *[slice(3)] * len(grid)), (..., *[1] * len(grid))
    gates = x[around].flatten(1) @ dense.weight_ih.T + h[around].flatten(1) @ dense.weight_hh.T
    i, f, g, o = (gates + dense.bias_ih + dense.bias_hh).chunk(4, 1)
    p, c0 = dense.peephole, c[centre]
    c1 = (f + p[1] * c0).sigmoid() * c0 + (i + p[0] * c0).sigmoid() * g.tanh()
    assert_close(cell(x, (h, c))[0][centre], (o + p[2] * c1).sigmoid() * c1.tanh())


def test_a_stack_holds_states_of_any_shape():
    cells = [nn.ConvLSTMCell(1, 2, (3, 4)), torch.nn.Flatten(), nn.GRUCell(24, 19)]
    layer = nn.Recurrent(nn.MultiRNNCell(cells).double())
    assert_agrees(layer, sequence(4, 2, 1, 3, 4), runs="hoisted", lengths=[4, 2])


def test_residual():
    cell, x = nn.GRUCell(4, 4), torch.randn(3, 2, 4)
    assert_close(run(nn.Residual(cell), x), run(cell, x) + x)
    with pytest.raises(ValueError, match=r"size \[4\] to an output of size \[1\]"):
        run(nn.Residual(nn.GRUCell(4, 1)), x)


@BACKENDS
def test_zoneout_keeps_units_at_its_rate_with_a_new_mask_each_step(backend):
    cell, x = nn.Zoneout(FunctionCell(torch.clone, 500), 0.3), torch.ones(4, 8, 500)
    kept = run(cell, x, backend=backend).diff(dim=0) == 0
    assert abs(kept.float().mean() - 0.3) < 0.02
    assert abs((kept[0] & kept[1]).float().mean() - 0.09) < 0.02
    assert_close(run(cell.eval(), x, backend=backend)[:, 0, 0], 0.7 * torch.arange(1.0, 5))


def test_zoneout_takes_a_rate_for_each_state():
    cell, x = nn.Zoneout(nn.LSTMCell(3, 4), [0, 1]), torch.randn(5, 2, 3)
    _, state = nn.Recurrent(cell, "eager")(x)
    assert state.hidden.all() and not state.cell.any()
    with pytest.raises(ValueError, match="3 numbers, but the state has 2"):
        nn.Zoneout(nn.LSTMCell(3, 4), [0, 0, 0])


@BACKENDS
def test_variational_dropout_has_one_mask_through_time_and_a_fresh_one_each_batch(backend):
    layer = nn.Recurrent(nn.VariationalDropout(FunctionCell(torch.clone, 500), 0.25), backend)
    first, second = (layer(torch.ones(4, 8, 500))[0] for _ in range(2))
    assert_close(first, first[:1] * torch.arange(1.0, 5)[:, None, None])
    assert_close(first[0].unique(), torch.tensor([0, 4 / 3]))
    assert abs(first[0].mean() - 1) < 0.04 and not torch.equal(first, second)
    assert not torch.equal(first[0, 0], first[0, 1])
    assert (layer.eval()(torch.ones(4, 8, 500))[0][0] == 1).all()


def test_variational_dropout_spares_what_a_gru_copies_forward():
    cell = nn.VariationalDropout(nn.GRUCell(3, 40), state=0.5)
    cell.cell.bias_ih.data[40:80] = 5  # The update gate keeps nearly everything.
    x, start = torch.randn(50, 2, 3), torch.ones(2, 40)
    y = run(cell, x, start)
    assert y.abs().max() <= 1 and not torch.allclose(y, run(cell.eval(), x, start))


@BACKENDS
def test_weight_dropout_trains_the_raw_weight_through_one_mask(backend):
    cell, x = nn.WeightDropout(nn.GRUCell(5, 19).double(), 0.5), sequence(5, 3, 5)
    y, raw = run(cell, x, backend=backend), cell.cell.weight_hh
    (grad,) = torch.autograd.grad(y.sum(), raw)
    assert 0.4 < (grad == 0).double().mean() < 0.6

    plain = nn.GRUCell(5, 19).double()
    plain.load_state_dict({**cell.cell.state_dict(), "weight_hh": 2 * raw * (grad != 0)})
    assert_close(y, run(plain, x))
    assert_close(run(cell.eval(), x), run(cell.cell, x))
    with pytest.raises(ValueError, match=r"'weight_hh' matches no parameter.*gates.weight"):
        nn.WeightDropout(nn.MinGRUCell(2, 2))


@pytest.mark.parametrize("dropout", [torch.nn.Dropout(1e-9), nn.LockedDropout(1e-9)])
def test_zoneout_treats_an_output_alike_in_both_modes(dropout):
    cell, x = nn.Zoneout(nn.MultiRNNCell([nn.GRUCell(3, 4), dropout]), 1), torch.randn(3, 2, 3)
    assert_close(run(cell.train(), x), run(cell.eval(), x))


@pytest.mark.parametrize("batch_first", [False, True])
def test_locked_dropout_between_layers(batch_first):
    model = nn.Sequential(
        [nn.Recurrent(nn.GRUCell(3, 50), "eager", batch_first), nn.LockedDropout()]
    )
    dropped = (model(torch.randn(4, 4, 3))[0] == 0).movedim(int(batch_first), 0)
    assert (dropped == dropped[0]).all() and not torch.equal(dropped[0, 0], dropped[0, 1])
