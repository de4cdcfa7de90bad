"""Layers made from PyTorch's recurrent modules."""

from collections.abc import Callable

import torch
from torch import nn

from rnnlab.nn.bidirectional import Bidirectional
from rnnlab.nn.cells import Cell, GRUCell, LSTMCell, RNNCell
from rnnlab.nn.sequential import Sequential
from rnnlab.nn.stack import MultiRNNCell


def layer_from_torch(module: nn.RNNBase, loop: Callable[[Cell], nn.Module]) -> nn.Module:
    """Several layers become a stack or, if bidirectional, a sequence; with dropout between."""
    if not isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
        raise TypeError(f"Expected a torch.nn.LSTM, GRU or RNN, got {type(module).__name__}")
    parts: list[nn.Module] = []
    for layer in range(module.num_layers):
        if layer and module.dropout:
            parts.append(nn.Dropout(module.dropout))
        cell = _copy_cell(module, f"_l{layer}")
        if module.bidirectional:
            parts.append(Bidirectional(loop(cell), loop(_copy_cell(module, f"_l{layer}_reverse"))))
        else:
            parts.append(cell)
    if module.bidirectional:
        return parts[0] if len(parts) == 1 else Sequential(parts)
    return loop(cell if len(parts) == 1 else MultiRNNCell(parts))


def _copy_cell(module: nn.RNNBase, suffix: str) -> Cell:
    sizes = getattr(module, f"weight_ih{suffix}").shape[1], module.hidden_size
    cell: Cell
    with torch.device("meta"):  # Drawing weights only to replace them would move the generator.
        if isinstance(module, nn.RNN):
            cell = RNNCell(*sizes, activation=module.nonlinearity, bias=module.bias)
        elif isinstance(module, nn.GRU):
            cell = GRUCell(*sizes, bias=module.bias)
        else:
            cell = LSTMCell(*sizes, bias=module.bias, projection_size=module.proj_size or None)
    for name, _ in list(cell.named_parameters()):
        weight = getattr(module, name + suffix)
        setattr(cell, name, nn.Parameter(weight.detach().clone(), weight.requires_grad))
    return cell
