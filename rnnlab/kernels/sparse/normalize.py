"""Scaling each value by the largest one that its key has had."""

from typing import Any

import torch
from torch import Tensor

from rnnlab.kernels.sparse.checks import (
    check_keys,
    check_like,
    check_sizes,
    check_table,
    flat_indices,
    flat_values,
    refuse,
)
from rnnlab.kernels.sparse.library import Gradient, kernels_for, operator
from rnnlab.kernels.sparse.linear import weight_grad


def _check_maxima(running_max: Tensor, values: Tensor) -> None:
    check_table(running_max)
    check_like("running_max", running_max, values.dtype, (running_max.numel(),))


@operator(lambda *arguments: None, mutates=("running_max",))
def track_maximum(
    running_max: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int
) -> None:
    """Raises `running_max` to the magnitudes of the values, but for infinities and NaNs.

    A batch that the layer would refuse changes nothing.
    """
    _check_maxima(running_max, values)
    keys = flat_indices("keys", keys)
    values = flat_values(values, keys, running_max.dtype)
    check_sizes(flat_indices("sizes", sizes), len(keys))
    check_keys(keys, key_offset, len(running_max))
    kernels_for(keys).track_maximum(running_max, keys, values, key_offset)
    torch.autograd.graph.increment_version(running_max)


def _fake(running_max: Any, shift: Any, keys: Any, values: Tensor, _: int) -> tuple[Tensor, Tensor]:
    return values.new_empty(values.shape), values.new_empty(values.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, shift, keys, _, ctx.key_offset = inputs
    ctx.limit, ctx.dtype = shift.shape[0], shift.dtype
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(keys, output[1])


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    keys, slopes = ctx.saved_tensors
    _, for_shift, _, for_values = ctx.needs_input_grad[:4]
    shift_grad = None
    if for_shift:  # The sum of `grad` by key is the weight gradient of one long row.
        one, size = grad.new_ones(1, dtype=ctx.dtype), keys.new_full((1,), keys.shape[0])
        shift_grad = weight_grad(one, keys, grad, size, ctx.key_offset, ctx.limit)
    return None, shift_grad, None, grad * slopes if for_values else None, None


@operator(_fake, gradient=Gradient(_save, _backward))
def normalize(
    running_max: Tensor, shift: Tensor, keys: Tensor, values: Tensor, key_offset: int
) -> tuple[Tensor, Tensor]:
    """`clamp(value / running_max[key], -1, 1) + shift[key]`, and its slope in the value.

    The backward pass needs the slope as it is now: by then another batch may have moved the maxima.
    """
    _check_maxima(running_max, values)
    check_table(shift)
    check_like("shift", shift, shift.dtype, running_max.shape)
    keys = flat_indices("keys", keys)
    values = flat_values(values, keys, shift.dtype)
    result = kernels_for(keys).normalize(running_max, shift, keys, values, key_offset)
    if result is None:
        refuse(keys, None, key_offset, len(shift))
    return result
