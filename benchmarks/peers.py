"""The benchmarked cells as an expert would write them in PyTorch: the input product hoisted.

Each function is also valid TorchScript.
"""

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear


def gru(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
    h = x.new_zeros(x.shape[1], w_hh.shape[1])
    outputs = []
    for from_input in linear(x, w_ih, b_ih).unbind():
        x_r, x_z, x_n = from_input.chunk(3, 1)
        h_r, h_z, h_n = linear(h, w_hh, b_hh).chunk(3, 1)
        n = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
        h = n + torch.sigmoid(x_z + h_z) * (h - n)
        outputs.append(h)
    return torch.stack(outputs)


def layer_norm_lstm(
    x: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor,
    b_hh: Tensor,
    gain_ih: Tensor,
    gain_hh: Tensor,
    gain_c: Tensor,
    shift_c: Tensor,
) -> Tensor:
    gates, hidden = w_hh.shape
    h = x.new_zeros(x.shape[1], hidden)
    c = torch.zeros_like(h)
    outputs = []
    for from_input in layer_norm(linear(x, w_ih), [gates], gain_ih, b_ih + b_hh).unbind():
        i, f, g, o = (from_input + layer_norm(linear(h, w_hh), [gates], gain_hh)).chunk(4, 1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(layer_norm(c, [hidden], gain_c, shift_c))
        outputs.append(h)
    return torch.stack(outputs)


def minimal_gated_unit(x: Tensor, w_f: Tensor, b_f: Tensor, w_n: Tensor, b_n: Tensor) -> Tensor:
    width = x.shape[2]
    h = x.new_zeros(x.shape[1], w_f.shape[0])
    u_f, u_n = w_f[:, width:].t(), w_n[:, width:].t()
    x_f, x_n = linear(x, w_f[:, :width], b_f).unbind(), linear(x, w_n[:, :width], b_n).unbind()
    outputs = []
    for t in range(len(x_f)):
        f = torch.sigmoid(torch.addmm(x_f[t], h, u_f))
        h = h + f * (torch.tanh(torch.addmm(x_n[t], f * h, u_n)) - h)
        outputs.append(h)
    return torch.stack(outputs)
