"""Makes a model's recurrent and sparse layers run on PyTorch's own, with the same weights."""

from contextlib import AbstractContextManager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnnlab import nn
from rnnlab.registry import build_model

KERNELS = {nn.LSTMCell: torch.lstm, nn.GRUCell: torch.gru}


def run_kernel(cells: list, x: Tensor, states: list, lengths: Tensor | None) -> tuple[Tensor, list]:
    """One cell, or one for each direction, as `torch.nn.LSTM` or `GRU` runs them."""
    kernel, both_ways = KERNELS[type(cells[0])], len(cells) == 2
    weights = [weight for cell in cells for weight in cell.parameters()]
    options = weights, True, 1, 0.0, cells[0].training, both_ways
    parts = zip(*states, strict=True) if kernel is torch.lstm else [states]
    before = [torch.stack(part) for part in parts]
    if lengths is None:
        y, *after = kernel(x, before if len(before) > 1 else before[0], *options, False)
    else:  # The callers start from zeros, which need no sorting.
        packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
        y, *after = kernel(*packed[:2], before if len(before) > 1 else before[0], *options)
        y = pad_packed_sequence(packed._replace(data=y), total_length=len(x))[0]
        after = [part[:, packed.unsorted_indices] for part in after]
    return y, list(zip(*after, strict=True) if len(after) > 1 else after[0])


def recurrent(layer, x, state=None, mask=None):
    """Runs the padding too, which is the faster way where no one reads the final state."""
    is_stack = isinstance(layer.cell, nn.MultiRNNCell)
    if not is_stack and type(layer.cell) not in KERNELS:
        return nn.Recurrent.forward(layer, x, state, mask)
    state = layer.initial_state(x.shape[1]) if state is None else state
    parts, after = (
        zip(layer.cell.cells, state, strict=True) if is_stack else [(layer.cell, state)],
        [],
    )
    for cell, before in parts:
        if type(cell) in KERNELS:
            x, (before,) = run_kernel([cell], x, [before], None)
        else:
            x = cell(x)
        after.append(before)
    return x if mask is None else x * mask[..., None], tuple(after) if is_stack else after[0]


def bidirectional(layer, x, state=None, mask=None):
    cells = [layer.forward_layer.cell, layer.backward_layer.cell]
    y, after = run_kernel(cells, x, layer.initial_state(x.shape[1]), mask.sum(0))
    return y, tuple(after)


def index_linear(layer, rows):
    sizes = rows.sizes.flatten()
    arguments = rows.keys, layer.weight, sizes.cumsum(0) - sizes
    y = embedding_bag(*arguments, mode="sum", sparse=True, per_sample_weights=rows.values)
    return (y + layer.bias).view(*rows.shape, -1)


def use_stock_layers(model: torch.nn.Module) -> torch.nn.Module:
    """For rows whose padding comes last."""
    ways = {nn.Recurrent: recurrent, nn.Bidirectional: bidirectional, nn.IndexLinear: index_linear}
    nn.set_backend(model, "eager")
    for layer in model.modules():
        if type(layer) in ways:
            layer.forward = partial(ways[type(layer)], layer)
    return model


def commands_on_stock_layers() -> AbstractContextManager:
    return patch("rnnlab.run.assemble.build_model", lambda *a: use_stock_layers(build_model(*a)))
