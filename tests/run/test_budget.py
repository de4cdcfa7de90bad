import pytest
import torch

import rnnlab
from rnnlab import nn
from rnnlab.registry import ConfigError, Sizes, build_model, catalogue
from rnnlab.run.budget import fit_budget

SIZES = Sizes((torch.zeros(3, 2, dtype=torch.long),), num_indices=20, output_size=20)


def around(cell):
    layers = {
        "embed": {"type": "embedding", "output_size": 8},
        "rnn": {"type": "recurrent", "cell": cell},
        "head": {"type": "linear"},
    }
    return {"type": "sequential", "layers": layers}


def fitted_cell(cell, budget):
    return fit_budget(around(cell), SIZES, budget)["layers"]["rnn"]["cell"]


@pytest.mark.parametrize("start", [4, 100])
@pytest.mark.parametrize(("kind", "gates"), [("rnn", 1), ("gru", 3), ("lstm", 4)])
def test_the_width_is_the_nearest_by_the_formula(kind, gates, start):
    def count(h):
        return 20 * 8 + gates * h * (8 + h + 2) + 20 * (h + 1)

    nearest = min(range(1, 200), key=lambda h: abs(count(h) - 5000))
    assert fitted_cell({"type": kind, "hidden_size": start}, 5000)["hidden_size"] == nearest


def test_equations_keep_their_proportions_and_a_second_fit_changes_nothing():
    graph = {
        "type": "graph_cell",
        "state": {"h": 6},
        "layers": {
            "both": {"type": "linear", "output_size": 12},
            "keep": {"type": "linear", "output_size": 1},
        },
        "nodes": {"a, b": "split(both(concat(x, h)), 2)", "new": "tanh(a) * b + keep(x) * h"},
        "next": {"h": "new"},
        "outputs": "new",
    }
    stack = {
        "type": "multi_rnn_cell",
        "cells": {"a": {"type": "gru", "hidden_size": 9}, "b": graph},
    }
    before = torch.get_rng_state()
    spec = fit_budget(around(stack), SIZES, 20_000)
    assert torch.equal(torch.get_rng_state(), before)
    lower, upper = spec["layers"]["rnn"]["cell"]["cells"].values()
    assert lower["hidden_size"] == pytest.approx(1.5 * upper["state"]["h"], abs=0.5)
    assert upper["layers"]["both"]["output_size"] == 2 * upper["state"]["h"]
    assert upper["layers"]["keep"]["output_size"] == 1
    assert spec["layers"]["embed"]["output_size"] == 8
    count = sum(p.numel() for p in build_model(spec, SIZES).parameters())
    assert count == pytest.approx(20_000, rel=0.03)
    assert fit_budget(spec, SIZES, 20_000) == spec


def test_a_users_cell_gets_a_width_that_it_accepts(monkeypatch):
    monkeypatch.setattr(catalogue, "_registered", {})

    @rnnlab.register("four_heads")
    class FourHeads(nn.GRUCell):
        def __init__(self, input_size, hidden_size):
            if hidden_size % 4:
                raise ValueError("four heads")
            super().__init__(input_size, hidden_size)

    assert fitted_cell({"type": "four_heads", "hidden_size": 8}, 9500)["hidden_size"] == 48


@pytest.mark.parametrize(
    ("spec", "budget", "message"),
    [
        (around({"type": "gru", "hidden_size": 8}), 100, "at best 292 parameters"),
        (around({"type": "gru", "hidden_size": 8}), 0, "at least 1"),
        (around({"type": "residual", "cell": {"type": "gru", "hidden_size": 8}}), 9000, "is fixed"),
        ({"type": "embedding"}, 100, "no cell"),
    ],
)
def test_a_budget_out_of_reach_is_refused(spec, budget, message):
    with pytest.raises(ConfigError, match=f"parameter_budget: .*{message}"):
        fit_budget(spec, SIZES, budget)
