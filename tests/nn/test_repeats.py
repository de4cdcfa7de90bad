"""A call that is like an earlier one skips the checks, and must notice all that differs."""

import random
import weakref

import pytest
import torch
from agreement import assert_as_plain, observe, sequence
from torch.testing import assert_close

from rnnlab import nn


def warmed(layer, x, state=None):
    for _ in range(2):
        observe(layer, x, state)
    return layer


def test_a_repeated_call_makes_no_choice(monkeypatch):
    x = sequence(4, 2, 3)
    layer = warmed(nn.Recurrent(nn.GRUCell(3, 5).double()), x)
    expected = observe(layer, x)
    monkeypatch.setattr(layer, "loop", None)
    assert_close(observe(layer, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "cell", nn.RNNCell(3, 5).double()),
        lambda layer: setattr(layer, "batch_first", True),
        lambda layer: setattr(layer, "return_states", True),
        lambda layer: setattr(layer, "mask_zero", True),
        lambda layer: layer.cell.weight_hh.requires_grad_(False),
    ],
)
def test_a_changed_layer(change):
    x = sequence(4, 4, 3)
    x.data[1, 2] = 0
    layer = warmed(nn.Recurrent(nn.GRUCell(3, 5).double()), x)
    change(layer)
    assert_as_plain(layer, x)


def test_a_wrong_state_is_still_refused():
    x = sequence(4, 2, 3)
    layer = warmed(nn.Recurrent(nn.GRUCell(3, 5).double()), x, sequence(2, 5))
    with pytest.raises(ValueError, match=r"state must be a tensor of shape \[2, 5\]"):
        layer(x, sequence(2, 4))


def test_a_random_initial_state_is_drawn_once_in_every_call():
    class Noisy(nn.GRUCell):
        def initial_state(self, batch_size):
            return torch.randn(batch_size, 5, dtype=torch.float64)

    x, state = sequence(4, 2, 3), sequence(2, 5)
    layer = warmed(nn.Recurrent(Noisy(3, 5).double()), x)
    for arguments in (x,), (x, state), (sequence(5, 2, 3),):
        assert_as_plain(layer, *arguments)


def test_single_steps_follow_a_weight_that_has_moved():
    layer, x = nn.Recurrent(nn.GRUCell(3, 5).double()), sequence(1, 2, 3)
    with torch.no_grad():
        for _ in range(3):
            assert_close(layer(x), nn.Recurrent(layer.cell, "eager")(x))
            layer.cell.weight_ih.data = torch.randn_like(layer.cell.weight_ih)


def test_neither_the_input_nor_the_layer_is_kept_alive():
    x = sequence(4, 2, 3)
    layer = nn.Recurrent(nn.GRUCell(3, 5).double())
    layer(sequence(4, 2, 3))  # Tracing leaves cycles for the collector.
    layer(x)
    references = weakref.ref(x), weakref.ref(layer)
    del x
    assert references[0]() is None
    del layer
    assert references[1]() is None


class Started(nn.GRUCell):
    def __init__(self, start):
        super().__init__(3, 5)
        self.start = start
        self.register_buffer("rows", torch.zeros(2, 5))

    def initial_state(self, batch_size):
        return self.start(self)


@pytest.mark.parametrize(
    "start",
    [
        lambda cell: cell.rows,
        lambda cell: cell.zeros(2, 5).add_(cell.rows),
        lambda cell: cell.zeros(2, 5) + 1 if cell.rows.any() else cell.zeros(2, 5),
        lambda cell: cell.rows.new_full((2, 5), cell.rows.tolist()[0][0]),
    ],
)
def test_an_initial_state_that_was_only_zero_by_chance(start):
    x = sequence(4, 2, 3)
    layer = warmed(nn.Recurrent(Started(start).double()), x)
    layer.cell.rows.data.fill_(0.5)
    assert_as_plain(layer, x)


def test_a_start_that_pythons_generator_chooses():
    cell = Started(lambda cell: cell.rows + 1 if random.random() < 0.2 else cell.zeros(2, 5))
    x = sequence(4, 2, 3)

    def outputs(layer):
        random.seed(0)
        return [layer(x)[0] for _ in range(30)]

    assert_close(*(outputs(nn.Recurrent(cell.double(), way)) for way in ("auto", "eager")))


def test_a_start_that_the_layer_is_given_later():
    x, cell = sequence(4, 2, 3), nn.GRUCell(3, 5).double()
    learned = nn.Recurrent(cell, learn_initial_state=True).learned_state
    nn.initialize(learned, 0.5)
    for name, value in ("learned_state", learned), ("initial_state", lambda _: x.new_ones(2, 5)):
        layer = warmed(nn.Recurrent(cell), x)
        setattr(layer, name, value)
        assert_as_plain(layer, x)


def test_a_plain_tuple_and_autocast_repeat_too(monkeypatch):
    layer, x = nn.Recurrent(nn.LSTMCell(8, 8, layer_norm=True)), torch.randn(4, 2, 8).bfloat16()
    state = torch.randn(2, 8), torch.randn(2, 8)
    with torch.autocast("cpu", torch.bfloat16):
        expected = observe(layer, x, state)
        monkeypatch.setattr(layer, "loop", None)
        assert_close(observe(layer, x, state), expected, rtol=0, atol=0)
