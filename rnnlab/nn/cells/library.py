"""Runs a classic cell over a sequence with PyTorch's own kernel: oneDNN's or cuDNN's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.target import target_for
from rnnlab.nn.cells.base import ClassicCell

# Up to this width a persistent kernel holds the weights in registers, and needs no launch for a
# step. The rule follows from that alone; it has not been measured on a card.
MAX_PERSISTENT_WIDTH = 64


def suits_library(x: Tensor) -> bool:
    return x.dim() == 3 and x.dtype == torch.float32 and x.numel() > 0


def cudnn_is_faster(cell: ClassicCell, x: Tensor) -> bool:
    ways = target_for(x, proven_only=True).ways
    if ways is None or not suits_library(x) or not torch.backends.cudnn.enabled:
        return False
    return cell.hidden_size > MAX_PERSISTENT_WIDTH or "persistent" not in ways


def run_library(
    function: Callable[..., Any], cell: ClassicCell, x: Tensor, states: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """`function` is `torch.lstm`, `torch.gru`, `torch.rnn_tanh` or `torch.rnn_relu`."""
    if x.shape[2] != cell.weight_ih.shape[1]:  # The kernel would read past the weights' end.
        raise ValueError(f"Expected {cell.weight_ih.shape[1]} input features, got {x.shape[2]}")
    weights: list[Tensor] = [cell.weight_ih, cell.weight_hh]
    weights += (bias for bias in (cell.bias_ih, cell.bias_hh) if bias is not None)
    before: Any = [state.unsqueeze(0) for state in states]
    if not x.is_cpu:
        weights, before = side_by_side(weights), [state.contiguous() for state in before]
    training = x.is_cpu or torch.is_grad_enabled()  # cuDNN keeps nothing for a backward otherwise.
    options = len(weights) == 4, 1, 0.0, training, False, False
    y, *after = function(x, before if len(before) > 1 else before[0], weights, *options)
    # As on other back ends, the results are the caller's to change or detach in place.
    after = [state.squeeze_(0) if x.is_cpu else state[0].clone() for state in after]
    return y.clone() if y.requires_grad else y, after


def run_with_one_state(
    function: Callable[..., Any], cell: ClassicCell, x: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    y, (after,) = run_library(function, cell, x, [state])
    return y, after


def side_by_side(weights: list[Tensor]) -> list[Tensor]:
    """Copies in one block of memory, with biases, as cuDNN reads them without a warning."""
    if len(weights) == 2:
        weights = [*weights, *weights[0].new_zeros(2, len(weights[0]))]
    parts = torch.cat([weight.flatten() for weight in weights]).split([w.numel() for w in weights])
    return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
