"""The benchmarked cells as an expert would write them for a peer, with the input's work hoisted.

`xp` is PyTorch's or JAX's functions, and `w` the cell's weights by name. The first state is the
output.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import yaml

from rnnlab import nn, registry

YAML_CELL = """
type: graph_cell
state: {h: HIDDEN}
layers:
  gate: {type: linear, output_size: HIDDEN}
  candidate: {type: linear, output_size: HIDDEN}
nodes:
  f: sigmoid(gate(concat(x, h)))
  n: tanh(candidate(concat(x, f * h)))
  h_new: (1 - f) * h + f * n
next: {h: h_new}
outputs: h_new
"""


def yaml_cell(hidden: int) -> nn.Cell:
    config = {"type": "recurrent", "cell": yaml.safe_load(YAML_CELL.replace("HIDDEN", str(hidden)))}
    return registry.build_model(config, registry.Sizes((torch.zeros(2, 2, hidden),))).cell


def gates(xp, w, x):
    """The input's share of the gates, and what a step needs of the weights."""
    return xp.linear(x, w["weight_ih"], w["bias_ih"] + w["bias_hh"]), [w["weight_hh"]]


def elman(xp, x, w, h):
    return [xp.tanh(x + xp.linear(h, w[0]))]


def lstm(xp, x, w, h, c):
    i, f, g, o = xp.chunk(x + xp.linear(h, w[0]), 4)
    c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
    return [xp.sigmoid(o) * xp.tanh(c), c]


def peephole_gates(xp, w, x):
    return gates(xp, w, x)[0], [w["weight_hh"], *w["peephole"]]


def peephole_lstm(xp, x, w, h, c):
    i, f, g, o = xp.chunk(x + xp.linear(h, w[0]), 4)
    c = xp.sigmoid(f + w[2] * c) * c + xp.sigmoid(i + w[1] * c) * xp.tanh(g)
    return [xp.sigmoid(o + w[3] * c) * xp.tanh(c), c]


def normalized_gates(xp, w, x):
    x = xp.layer_norm(
        xp.linear(x, w["weight_ih"]), w["norm_ih.weight"], w["bias_ih"] + w["bias_hh"]
    )
    return x, [
        w[name] for name in ("weight_hh", "norm_hh.weight", "norm_cell.weight", "norm_cell.bias")
    ]


def layer_norm_lstm(xp, x, w, h, c):
    i, f, g, o = xp.chunk(x + xp.layer_norm(xp.linear(h, w[0]), w[1]), 4)
    c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
    return [xp.sigmoid(o) * xp.tanh(xp.layer_norm(c, w[2], w[3])), c]


def slstm(xp, x, w, h, c, n, m):
    i, f, z, o = xp.chunk(x + xp.linear(h, w[0]), 4)
    log_kept = xp.logsigmoid(f) + m
    m = xp.where(n == 0, i, xp.maximum(log_kept, i))
    kept, written = xp.exp(xp.at_most(log_kept - m, 0.0)), xp.exp(i - m)
    c, n = kept * c + written * xp.tanh(z), kept * n + written
    return [xp.sigmoid(o) * c / xp.at_least(n, 1.0), c, n, m]


def gru_gates(xp, w, x):
    return xp.linear(x, w["weight_ih"], w["bias_ih"]), [w["weight_hh"], w["bias_hh"]]


def gru(xp, x, w, h):
    (x_r, x_z, x_n), (h_r, h_z, h_n) = xp.chunk(x, 3), xp.chunk(xp.linear(h, w[0], w[1]), 3)
    n = xp.tanh(x_n + xp.sigmoid(x_r + h_r) * h_n)
    return [n + xp.sigmoid(x_z + h_z) * (h - n)]


def early_reset_gates(xp, w, x):
    weight = w["weight_hh"]
    return gates(xp, w, x)[0], [weight[: 2 * weight.shape[1]], weight[2 * weight.shape[1] :]]


def early_reset_gru(xp, x, w, h):
    (x_r, x_z, x_n), (h_r, h_z) = xp.chunk(x, 3), xp.chunk(xp.linear(h, w[0]), 2)
    n = xp.tanh(x_n + xp.linear(xp.sigmoid(x_r + h_r) * h, w[1]))
    return [n + xp.sigmoid(x_z + h_z) * (h - n)]


def min_gru_gates(xp, w, x):
    return xp.linear(x, w["gates.weight"], w["gates.bias"]), []


def min_gru(xp, x, w, h):
    z, n = xp.chunk(x, 2)
    return [h + xp.sigmoid(z) * (n - h)]


def two_gates(xp, w, x):
    names = ["layers.gate", "layers.candidate"]
    from_x, from_h = zip(*(xp.chunk(w[f"{name}.weight"], 2) for name in names), strict=True)
    return xp.linear(x, xp.cat(from_x), xp.cat([w[f"{name}.bias"] for name in names])), list(from_h)


def minimal_gated_unit(xp, x, w, h):
    x_f, x_n = xp.chunk(x, 2)
    f = xp.sigmoid(x_f + xp.linear(h, w[0]))
    return [h + f * (xp.tanh(x_n + xp.linear(f * h, w[1])) - h)]


class Equations(NamedTuple):
    make: Callable[[int], nn.Cell]
    hoist: Callable[..., Any]
    step: Callable[..., Any]
    stock: type[torch.nn.RNNBase] | None = None

    @property
    def states(self) -> int:
        return self.step.__code__.co_argcount - 3


CELLS = {
    "Elman": Equations(lambda h: nn.RNNCell(h, h), gates, elman, torch.nn.RNN),
    "LSTM": Equations(lambda h: nn.LSTMCell(h, h), gates, lstm, torch.nn.LSTM),
    "Peephole LSTM": Equations(
        lambda h: nn.LSTMCell(h, h, peepholes=True), peephole_gates, peephole_lstm
    ),
    "LayerNorm LSTM": Equations(
        lambda h: nn.LSTMCell(h, h, layer_norm=True), normalized_gates, layer_norm_lstm
    ),
    "sLSTM": Equations(lambda h: nn.SLSTMCell(h, h), gates, slstm),
    "GRU": Equations(lambda h: nn.GRUCell(h, h), gru_gates, gru, torch.nn.GRU),
    "GRU, reset before": Equations(
        lambda h: nn.GRUCell(h, h, reset_before=True), early_reset_gates, early_reset_gru
    ),
    "minGRU": Equations(lambda h: nn.MinGRUCell(h, h), min_gru_gates, min_gru),
    "YAML cell": Equations(yaml_cell, two_gates, minimal_gated_unit),
}
