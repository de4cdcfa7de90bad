"""Loops that run in blocks of steps. `assert_agrees` takes other tests' cells that way too."""

from itertools import accumulate

import pytest
import torch
from agreement import (
    Tangled,
    assert_agrees,
    assert_as_plain,
    flags,
    random_state,
    sequence,
)
from routes import small_blocks, whole_products
from torch.nn.functional import gelu, layer_norm
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.compiler.routine_cpu import column_threads
from rnnlab.kernels.cpu.launch import OPENMP_TEAM

CELLS = {
    "tangled": Tangled,
    "stack": lambda: nn.MultiRNNCell([nn.LSTMCell(3, 5, layer_norm=True), nn.MinGRUCell(5, 4)]),
    "dropout": lambda: nn.Zoneout(nn.VariationalDropout(nn.RNNCell(3, 4), 0.2, 0.3, 0.4)),
}
ROUTES = {
    "kept": lambda: small_blocks(threads=3, recompute=False),
    "recomputed": lambda: small_blocks(threads=3),
    "whole": lambda: whole_products(threads=3),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CELLS)
def test_threads_groups_and_blocks_change_no_result(name, route):
    layer = nn.Recurrent(CELLS[name]().double(), "compiled")
    with ROUTES[route]():
        for steps, batch in [(1, 1), (2, 7), (7, 2), (9, 11)]:
            x, state = sequence(steps, batch, 3), random_state(layer.cell, batch)
            assert_as_plain(layer, x, state)
            assert_as_plain(layer, x, state, mask=flags(steps, batch)["mask"])
            assert_as_plain(layer, x, lengths=[steps] + [0] * (batch - 1))


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_in_float32(route):
    layer, x = (
        nn.Recurrent(nn.GRUCell(64, 64), "compiled"),
        sequence(9, 11, 64, dtype=torch.float32),
    )
    with ROUTES[route]():
        assert_agrees(layer, x)
        assert_agrees(layer, x, mask=flags(9, 11)["mask"])


def test_threads_share_the_products_of_a_wide_layer(threads):
    threads(3)
    layer = nn.Recurrent(nn.GRUCell(201, 270).double(), "compiled")
    for steps, batch in (1, 1), (5, 3), (230, 1), (20, 5):
        assert_as_plain(layer, sequence(steps, batch, 201))
    assert_as_plain(layer, sequence(20, 5, 201), lengths=[3, 20, 0, 19, 19])
    with whole_products(threads=3):
        assert_as_plain(layer, sequence(4, 2, 201))


def test_a_small_team_of_threads_never_replaces_many_that_share_the_rows(threads):
    threads(16)
    one_mebibyte = [256 * 1024]
    assert column_threads(one_mebibyte, rows=2) == (4 if OPENMP_TEAM else 1)
    assert column_threads(one_mebibyte, rows=64) == 1


def test_frozen_and_strided_tensors():
    layer = nn.Recurrent(Tangled().double(), "compiled")
    layer.cell.vectors.requires_grad_(False)
    layer.cell.weight.data = layer.cell.weight.data.t().contiguous().t()
    with small_blocks():
        assert_as_plain(layer, torch.randn(3, 5, 6, dtype=torch.float64).permute(2, 1, 0))


def test_a_gradient_that_the_plan_allows_for_and_the_call_does_not_want():
    class Steered(nn.Cell):
        def initial_state(self, batch_size):
            return torch.zeros(batch_size, 3), torch.ones(batch_size, 3)

        def forward(self, x, state):
            h, fixed = state
            h = torch.tanh(x + h * fixed.mean(dim=0))
            return h, (h, fixed)

    layer = nn.Recurrent(Steered(), "compiled")
    assert_as_plain(layer, sequence(4, 2, 3))
    assert_as_plain(layer, sequence(4, 2, 3), random_state(layer.cell, 2))


def test_a_call_that_needs_no_gradient_though_they_are_enabled():
    """Its kernel meets the cell's constants in another order than the training kernel does."""

    class Constants(nn.Cell):
        def initial_state(self, batch_size):
            return torch.zeros(batch_size, 6), torch.zeros(batch_size, 6)

        def forward(self, x, state):
            y = gelu(layer_norm(state[1], (6,))) + x
            return y, (y, gelu(state[0]))

    assert_as_plain(nn.Recurrent(Constants(), "compiled"), sequence(5, 7, 6).detach())


def test_a_loss_on_the_final_state_alone_can_be_differentiated_twice_over():
    cell, x = Tangled().double(), sequence(9, 3, 3)
    (expected,) = torch.autograd.grad(nn.Recurrent(cell, "eager")(x)[1].sum(), x)
    with small_blocks():
        y, state = nn.Recurrent(cell, "compiled")(x)
        y.zero_()  # The caller's to change, though the backward pass computes it again.
        for _ in range(2):
            assert_close(torch.autograd.grad(state.sum(), x, retain_graph=True)[0], expected)


def test_recomputing_refuses_a_weight_that_has_changed():
    layer = nn.Recurrent(Tangled().double(), "compiled", recompute=True)
    y, _ = layer(sequence(9, 3, 3))
    with torch.no_grad():
        layer.cell.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def peak_bytes(layer, x):
    with torch.profiler.profile(profile_memory=True) as profiler:
        torch.autograd.grad(layer(x)[0], [x, *layer.parameters()], x)
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def test_a_large_call_takes_under_half_the_plain_loops_memory_unless_told_not_to(monkeypatch):
    monkeypatch.setattr("rnnlab.kernels.memory.REUSED_BYTES", 1 << 60)  # For the profiler to see.
    cell, x = nn.GRUCell(64, 64), sequence(250, 64, 64, dtype=torch.float32)
    plain = peak_bytes(nn.Recurrent(cell, "eager"), x)
    keeping = peak_bytes(nn.Recurrent(cell, recompute=False), x)
    assert peak_bytes(nn.Recurrent(cell), x) < plain / 2 < keeping < plain
