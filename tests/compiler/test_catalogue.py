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
INNER = {"type": "rnn", **PLAIN}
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
    "conv_lstm": [
        {"input_size": 2, "hidden_size": 3, "grid": grid, "peepholes": True}
        for grid in ([4, INPUT], [2, 3, INPUT])
    ],
    "graph_cell": [GATED],
    "gru": [PLAIN, {**PLAIN, "reset_before": True}],
    "lstm": [
        PLAIN,
        {**PLAIN, "layer_norm": True},
        {**PLAIN, "peepholes": True, "projection_size": 7, "forget_bias": 1.0},
    ],
    "norm_stabilizer": [{}],
    "residual": [{"cell": INNER, "shortcut": {"type": "linear", "output_size": HIDDEN}}],
    "slstm": [{"hidden_size": 20, "heads": 2}],
    "variational_dropout": [{"cell": INNER, "input": 0.2, "state": 0.3, "output": 0.4}],
    "weight_dropout": [{"cell": INNER}],
    "zoneout": [{"cell": INNER, "p": 0.3}],
    "multi_rnn_cell": [{"cells": STACK}],
    "rnn": [PLAIN, {**PLAIN, "activation": "relu", "bias": False, "start_bias": True}],
}
CELLS = [
    pytest.param({"type": name, **options}, id=f"{name}{i or ''}")
    for name in registry.names()
    if issubclass(registry.lookup(name), nn.Cell)
    for i, options in enumerate(OPTIONS.get(name, [PLAIN]))
]
pytestmark = pytest.mark.parametrize("config", CELLS)


def build(config, dtype=torch.float64):
    spec = {
        "type": "recurrent",
        "backend": "auto" if "grid" in config else "compiled",
        "cell": config,
    }
    return registry.build_model(spec, registry.Sizes((inputs(config, 2, 2, torch.float32),))).to(
        dtype
    )


def inputs(config, steps, batch, dtype=torch.float64):
    features = (config["input_size"], *config["grid"]) if "grid" in config else (INPUT,)
    return sequence(steps, batch, *features, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_agrees_at_any_length_and_batch_size(config, dtype):
    layer = build(config, dtype)
    for steps, batch in [(1, 1), (2, 7), (6, HIDDEN), (3, 50)]:
        x, state = (
            inputs(config, steps, batch, dtype),
            random_state(layer.cell, batch, dtype),
        )
        assert_agrees(layer, x, state)


def test_agrees_with_masks_and_resets(config):
    layer = build(config)
    assert_agrees(layer, inputs(config, 7, 4), random_state(layer.cell, 4), **flags(7, 4))


def test_inference_agrees(config):
    layer, x = build(config, torch.float32).eval(), inputs(config, 5, 3, torch.float32)
    with torch.inference_mode():
        y, state = nn.Recurrent(layer.cell, "eager")(x)
        torch.testing.assert_close(layer(x), (y, state))
        stream = nn.Stateful(layer.cell).eval()
        torch.testing.assert_close(torch.stack([stream.step(step) for step in x]), y)
        torch.testing.assert_close(stream.get_state(), state)


def test_gradients_match_finite_differences(config):
    layer = build(config)
    states, structure = tree_flatten(random_state(layer.cell, 2))
    weights = dict(layer.named_parameters())

    def run(x, *rest):
        torch.manual_seed(0)
        arguments = x, structure.unflatten(rest[: len(states)])
        swapped = dict(zip(weights, rest[len(states) :], strict=True))
        results = tree_leaves(functional_call(layer, swapped, arguments))
        return tuple(result for result in results if result.is_floating_point())

    arguments = inputs(config, 3, 2), *states, *weights.values()
    assert torch.autograd.gradcheck(run, arguments, fast_mode=True)


def test_saturates_without_nan_and_hides_no_nan(config):
    layer = build(config, torch.float32)
    x = (1e4 * inputs(config, 4, 3, torch.float32).detach().sign()).requires_grad_()
    y, _ = layer(x)
    assert all(t.isfinite().all() for t in (y, *torch.autograd.grad(y.sum(), [x])))

    x = inputs(config, 4, 3, torch.float32)
    x.data[1, 2] = torch.nan
    y, _ = layer(x)
    assert y[1, 2].isnan().any() and y[0].isfinite().all() and y[:, :2].isfinite().all()


def test_survives_copying_and_reloading(config):
    layer, x = build(config, torch.float32).eval(), inputs(config, 4, 3, torch.float32)
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    reloaded = build(config, torch.float32).eval()
    reloaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with torch.no_grad():
        expected = layer(x)
        for other in (reloaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(other(x), expected, rtol=0, atol=0)


def wrappers(cell, width):
    weights = [name for name, weight in cell.named_parameters() if weight.dim() > 1]
    has_one_h = not any(isinstance(m, nn.MultiRNNCell | nn.MinGRUCell) for m in cell.modules())
    yield lambda inner: nn.WeightDropout(inner, 0.3, weights[-1:])
    yield lambda inner: nn.Zoneout(inner, 0.3)
    yield lambda inner: nn.VariationalDropout(inner, 0.2, 0.3 * has_one_h, 0.4)
    yield lambda inner: nn.Residual(inner, torch.nn.Linear(INPUT, width))


def test_compiles_under_each_wrapper_and_agrees_under_all(config):
    if "grid" in config or "cell" in config:
        pytest.skip("a convolution has no kernel" if "grid" in config else "it is a wrapper itself")
    cell, x = build(config).cell, inputs(config, 4, 3)
    nested, width = cell, cell(x[0], cell.initial_state(3))[0].shape[1]
    for wrap in wrappers(cell, width):
        assert nn.Recurrent(wrap(cell).double()).explain(x).backend == "compiled"
        nested = wrap(nested).double()
    assert_agrees(nested, x, **flags(4, 3))
