"""Cells made from PyTorch's recurrent modules."""

import torch
from torch import nn

from rnnlab.nn.cells import Cell, GRUCell, LSTMCell, RNNCell
from rnnlab.nn.stack import MultiRNNCell


def cell_from_torch(module: nn.RNNBase) -> Cell:
    """One cell for a module of one layer; otherwise a stack, with the module's dropout in it."""
    if not isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
        raise TypeError(f"Expected a torch.nn.LSTM, GRU or RNN, got {type(module).__name__}")
    for option in ("bidirectional", "batch_first", "proj_size"):
        if getattr(module, option):
            raise ValueError(f"Recurrent has no equivalent of {option}={getattr(module, option)}")
    parts: list[nn.Module] = []
    for layer in range(module.num_layers):
        if layer and module.dropout:
            parts.append(nn.Dropout(module.dropout))
        parts.append(cell := _copy_layer(module, layer))
    return cell if len(parts) == 1 else MultiRNNCell(parts)


def _copy_layer(module: nn.RNNBase, layer: int) -> Cell:
    sizes = module.hidden_size if layer else module.input_size, module.hidden_size
    cell: Cell
    with torch.device("meta"):  # Drawing weights only to replace them would move the generator.
        if isinstance(module, nn.RNN):
            cell = RNNCell(*sizes, activation=module.nonlinearity, bias=module.bias)
        else:
            cell = (LSTMCell if isinstance(module, nn.LSTM) else GRUCell)(*sizes, bias=module.bias)
    for name, _ in list(cell.named_parameters()):
        weight = getattr(module, f"{name}_l{layer}")
        setattr(cell, name, nn.Parameter(weight.detach().clone(), weight.requires_grad))
    return cell
