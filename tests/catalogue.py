"""A config for every registered cell. Registering a cell is what enrols it in the tests."""

import pytest
import torch
from agreement import sequence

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


def wrappers(cell, width):
    weights = [name for name, weight in cell.named_parameters() if weight.dim() > 1]
    has_one_h = not any(isinstance(m, nn.MultiRNNCell | nn.MinGRUCell) for m in cell.modules())
    yield lambda inner: nn.WeightDropout(inner, 0.3, weights[-1:])
    yield lambda inner: nn.Zoneout(inner, 0.3)
    yield lambda inner: nn.VariationalDropout(inner, 0.2, 0.3 * has_one_h, 0.4)
    yield lambda inner: nn.Residual(inner, torch.nn.Linear(INPUT, width))
