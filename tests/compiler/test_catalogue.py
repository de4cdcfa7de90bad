"""Every registered cell, against the plain loop. Registering a cell is what enrols it."""

import copy
import io
import pickle

import pytest
import torch
from agreement import assert_agrees, flags, random_state, sequence
from torch.func import functional_call
from torch.utils._pytree import tree_flatten, tree_leaves

from rnnlab import nn, registry

INPUT, HIDDEN = 5, 19  # More than one vector, and no multiple of any.

GATED = {
    "state": {"h": HIDDEN},
    "layers": {name: {"type": "linear", "output_size": HIDDEN} for name in ("gate", "candidate")},
    "nodes": {
        "f": "sigmoid(gate(concat(x, h)))",
        "n": "tanh(candidate(concat(x, f * h)))",
        "h_new": "(1 - f) * h + f * n",
    },
    "next": {"h": "h_new"},
    "outputs": "h_new",
}
PLAIN = {"hidden_size": HIDDEN}
STACK = {
    "lower": {"type": "lstm", **PLAIN},
    "drop": {"type": "dropout", "p": 0.3},
    "upper": {
        "type": "multi_rnn_cell",
        "cells": {"a": {"type": "gru", **PLAIN}, "b": {"type": "graph_cell", **GATED}},
    },
}
# A cell that is not listed here joins with `hidden_size` alone.
OPTIONS = {
    "graph_cell": [GATED],
    "lstm": [PLAIN, {**PLAIN, "layer_norm": True}],
    "multi_rnn_cell": [{"cells": STACK}],
    "rnn": [PLAIN, {**PLAIN, "activation": "relu", "bias": False}],
}
CELLS = [
    pytest.param({"type": name, **options}, id=f"{name}{i or ''}")
    for name in registry.names()
    if issubclass(registry.lookup(name), nn.Cell)
    for i, options in enumerate(OPTIONS.get(name, [PLAIN]))
]
pytestmark = pytest.mark.parametrize("config", CELLS)


def build(config, dtype=torch.float64):
    spec = {"type": "recurrent", "backend": "compiled", "cell": config}
    return registry.build_model(spec, registry.Sizes((torch.zeros(2, 2, INPUT),))).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_agrees_at_any_length_and_batch_size(config, dtype):
    layer = build(config, dtype)
    for steps, batch in [(1, 1), (2, 7), (6, HIDDEN), (3, 50)]:
        x, state = (
            sequence(steps, batch, INPUT, dtype=dtype),
            random_state(layer.cell, batch, dtype),
        )
        assert_agrees(layer, x, state, runs="compiled")


def test_agrees_with_masks_and_resets(config):
    layer = build(config)
    assert_agrees(layer, sequence(7, 4, INPUT), random_state(layer.cell, 4), **flags(7, 4))


def test_inference_agrees(config):
    layer, x = build(config, torch.float32).eval(), torch.randn(5, 3, INPUT)
    with torch.inference_mode():
        torch.testing.assert_close(layer(x), nn.Recurrent(layer.cell, "eager")(x))


def test_gradients_match_finite_differences(config):
    layer = build(config)
    states, structure = tree_flatten(random_state(layer.cell, 2))
    weights = dict(layer.named_parameters())

    def run(x, *rest):
        torch.manual_seed(0)
        arguments = x, structure.unflatten(rest[: len(states)])
        swapped = dict(zip(weights, rest[len(states) :], strict=True))
        return tuple(tree_leaves(functional_call(layer, swapped, arguments)))

    inputs = sequence(3, 2, INPUT), *states, *weights.values()
    assert torch.autograd.gradcheck(run, inputs, fast_mode=True)


def test_saturates_without_nan_and_hides_no_nan(config):
    layer = build(config, torch.float32)
    x = (1e4 * torch.randn(4, 3, INPUT).sign()).requires_grad_()
    y, _ = layer(x)
    assert all(t.isfinite().all() for t in (y, *torch.autograd.grad(y.sum(), [x])))

    x = torch.randn(4, 3, INPUT)
    x[1, 2, 0] = torch.nan
    y, _ = layer(x)
    assert y[1:, 2].isnan().all() and y[0].isfinite().all() and y[:, :2].isfinite().all()


def test_survives_copying_and_reloading(config):
    layer, x = build(config, torch.float32).eval(), torch.randn(4, 3, INPUT)
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    reloaded = build(config, torch.float32).eval()
    reloaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with torch.no_grad():
        expected = layer(x)
        for other in (reloaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(other(x), expected, rtol=0, atol=0)
