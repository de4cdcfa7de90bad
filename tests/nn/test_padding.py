"""Lengths, packed sequences and both directions; and that skipping padded steps changes nothing."""

import pytest
import torch
from agreement import FunctionCell, assert_agrees, flags, random_state, sequence
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from rnnlab import nn

BACKENDS = pytest.mark.parametrize("backend", ["eager", "auto"])


def gru(backend="auto", **options):
    return nn.Recurrent(nn.GRUCell(5, 19).double(), backend, **options)


@BACKENDS
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_packed_sequences_and_lengths_equal_torchs(backend, bidirectional, batch_first):
    stock = torch.nn.GRU(5, 19, bidirectional=bidirectional, batch_first=batch_first).double()
    layer, lengths = nn.Recurrent.from_torch(stock, backend), torch.tensor([2, 6, 1, 4])
    x = sequence(4, 6, 5) if batch_first else sequence(6, 4, 5)
    packed = pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)
    (y, state), (expected, h) = layer(packed), stock(packed)
    assert_close(tuple(y), tuple(expected))
    assert_close(torch.stack(state) if bidirectional else state[None], h)
    assert_close(
        *(torch.autograd.grad(out.data.sum(), x, retain_graph=True) for out in (y, expected))
    )

    padded, _ = torch.nn.utils.rnn.pad_packed_sequence(expected, batch_first)
    assert_close(nn.Sequential([layer])(x, lengths=lengths)[0], padded)
    head = torch.nn.Linear(padded.shape[2], 2).double()
    assert_close(nn.VecsToVecs(head)(y).data, head(y.data))


@BACKENDS
@pytest.mark.parametrize("merge", ["concat", "sum"])
def test_both_directions_are_right_under_any_padding(backend, merge):
    layer, alone = nn.Bidirectional(gru(backend), gru(backend), merge), sequence(3, 1, 5)
    mask = torch.tensor([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1]]).bool()
    x = torch.randn(3, 5, 5).double()
    x[mask] = alone[:, 0].repeat(3, 1)
    (y, states), (expected, ends) = layer(x.transpose(0, 1), mask=mask.t()), layer(alone)
    assert_close(y.transpose(0, 1)[mask], expected[:, 0].repeat(3, 1))
    assert_close(states, tuple(end.expand(3, -1) for end in ends))


@BACKENDS
def test_a_reset_divides_both_directions(backend):
    layer, x = nn.Bidirectional(gru(backend), gru(backend)), sequence(7, 2, 5)
    reset = torch.zeros(7, 2, dtype=torch.bool)
    reset[3] = True
    assert_close(layer(x, reset=reset)[0], torch.cat([layer(x[:3])[0], layer(x[3:])[0]]))


@BACKENDS
def test_an_empty_row_keeps_its_state_and_adds_no_loss(backend):
    layer, x, start = gru(backend), sequence(3, 3, 5), sequence(3, 19)
    y, state = layer(x, start, lengths=[3, 0, 2])
    y.sum().backward()
    assert torch.equal(state[1], start[1])
    assert not y[:, 1].any() and not x.grad[:, 1].any() and not start.grad[1].any()
    assert_close(nn.LastStep()(y, lengths=[3, 0, 2])[0], state * torch.tensor([[1], [0], [1]]))
    assert torch.equal(layer(x, start, lengths=[0, 0, 0])[1], start)


@pytest.mark.parametrize("seed", range(6))
def test_skipping_equals_the_plain_loop(seed, threads):
    """Rows in several parts, with gaps, resets and zero inputs that fall on masked steps too."""
    torch.manual_seed(seed)
    threads(1 + seed % 3)
    cell = nn.MultiRNNCell([nn.VariationalDropout(nn.GRUCell(5, 19), 0.3), nn.NormStabilizer()])
    layer = nn.Recurrent(cell.double(), mask_zero=True, learn_initial_state=True)
    for offset in layer.learned_state.parameters():
        torch.nn.init.normal_(offset)
    steps, batch = 9, [1, 2, 5, 19, 50, 101][seed]
    x, options = sequence(steps, batch, 5), flags(steps, batch)
    x.data[torch.rand(steps, batch) < 0.2] = 0
    assert "padded steps are skipped" in layer.explain(x, **options).stages
    assert_agrees(layer, x, random_state(cell, batch), **options)


def test_a_step_that_mixes_rows_sees_the_padding_as_the_plain_loop_does():
    cell = nn.MultiRNNCell([torch.nn.Softmax(dim=0), FunctionCell(torch.tanh)])
    x, options = sequence(5, 4, 6), flags(5, 4)
    assert "padded steps are skipped" not in nn.Recurrent(cell).explain(x, **options).stages
    assert_agrees(cell, x, runs="compiled", **options)


def test_mask_zero_zeroes_even_a_learned_state():
    layer, x = gru("eager", mask_zero=True, learn_initial_state=True), torch.ones(2, 1, 5).double()
    torch.nn.init.ones_(next(layer.learned_state.parameters()))
    x[0] = 0
    assert_close(layer(x)[1], layer.cell(x[1], torch.zeros(1, 19).double())[1])


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([3, 5], "between 0 and 4, got 5"),
        ([-1, 2], "got -1"),
        ([1.5, 2], "whole"),
        ([1], "1 entries"),
    ],
)
def test_bad_lengths_are_named(lengths, message):
    with pytest.raises(ValueError, match=message):
        gru()(sequence(4, 2, 5), lengths=lengths)


def test_padding_reaches_the_last_step_and_no_further():
    encoder, after = gru("eager", mask_zero=True), nn.Recurrent(nn.GRUCell(19, 2).double(), "eager")
    decoder, x = (
        nn.RecurrentDecoder(nn.GRUCell(19, 19).double(), 5, "eager"),
        torch.randn(5, 2, 5).double(),
    )
    model = nn.Sequential([encoder, nn.LastStep(), decoder, after])
    expected = model(x[:2, 1:])[0]
    assert_close(model(x, lengths=[5, 2])[0][:, 1:], expected)
    x[2:, 1] = 0
    assert_close(model(x)[0][:, 1:], expected)

    layers = dict(zip("abcd", model.layers, strict=True))
    with pytest.raises(nn.GraphError, match="padding may not fit the steps after 'b'"):
        nn.Graph("x", layers, {"y": "d(c(b(a(x))))"}, "y")(x, lengths=[5, 2])
