"""An embedding that feeds a loop is multiplied once, in place of the rows taken from it."""

import math
from unittest.mock import Mock

import pytest
import torch
from agreement import Tangled, assert_as_plain, flags, observe
from routes import small_blocks
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.compiler.blocks import fold, loop


@pytest.fixture
def folds(monkeypatch):
    """Makes the smallest table worth folding, and counts the times."""
    for name in "MIN_SPARED_WORK", "ROW_COST", "MIN_DEPTH":
        monkeypatch.setattr(fold, name, 0)
    monkeypatch.setattr(loop, "folded_table", spy := Mock(wraps=fold.folded_table))
    return spy


def model_of(cell, **options):
    return nn.Sequential([torch.nn.Embedding(7, 3, **options), nn.Recurrent(cell)]).double()


@pytest.mark.parametrize(("cell", "count"), [(Tangled, 2), (lambda: nn.GRUCell(3, 5), 3)])
def test_results_are_the_plain_loops(cell, count, folds):
    model, keys = model_of(cell()), torch.randint(6, (11, 9), dtype=torch.int32).t()
    assert_as_plain(model, keys)
    with small_blocks(threads=3):
        assert_as_plain(model, keys)
        assert_as_plain(model, keys, mask=flags(9, 11)["mask"])
    assert folds.call_count == count  # Work outside the loop packs a masked batch first.


@pytest.mark.parametrize("frozen", ["0.weight", "weight_ih"])
def test_a_frozen_factor(frozen, folds):
    model = model_of(nn.GRUCell(3, 5))
    for weight in nn.weights.matching(model, frozen).values():
        weight.requires_grad_(False)
    assert_as_plain(model, torch.randint(7, (5, 4)))
    assert folds.called


@pytest.mark.parametrize("options", [{"padding_idx": 1}, {"scale_grad_by_freq": True}], ids=str)
def test_options_of_the_embedding_keep_their_meaning(options, folds):
    assert_as_plain(model_of(nn.GRUCell(3, 5), **options), torch.randint(7, (5, 4)))


def test_the_table_may_change_before_the_backward_pass(folds):
    def gradients(backend):
        torch.manual_seed(0)
        model, keys = model_of(nn.GRUCell(3, 5), max_norm=0.5), torch.randint(7, (2, 5, 4))
        nn.set_backend(model, backend)
        _, state = model(keys[0])
        return torch.autograd.grad(model(keys[1], state)[0].sum(), list(model.parameters()))

    assert_close(gradients("auto"), gradients("eager"))
    assert folds.called


def test_a_nan_in_a_row_that_is_not_used_reaches_nothing(folds):
    model = model_of(nn.GRUCell(3, 5))
    model.layers[0].weight.data[6] = math.nan
    assert_as_plain(model, torch.randint(6, (5, 4)))


def test_a_hook_still_gets_the_gradient_of_the_rows(folds):
    model, seen = model_of(nn.GRUCell(3, 5)), []
    model.layers[1].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
    y, _ = model(torch.randint(7, (5, 4)))
    assert torch.autograd.grad(y.sum(), seen)[0].any()


def test_a_character_model_folds_by_itself(monkeypatch):
    monkeypatch.setattr(loop, "folded_table", spy := Mock(wraps=fold.folded_table))
    model = nn.Sequential([torch.nn.Embedding(50, 64), nn.Recurrent(nn.GRUCell(64, 64))])
    keys = torch.randint(50, (40, 32))
    observe(model, keys[:3])
    assert not spy.called
    actual = observe(model, keys)
    assert spy.called
    nn.set_backend(model, "eager")
    assert_close(actual, observe(model, keys), rtol=1e-4, atol=1e-4)
