"""`y[row] = bias + Σ value * weight[key + key_offset]`, and its gradients."""

from typing import Any

import torch
from torch import Tensor

from rnnlab.kernels.sparse.checks import (
    SUM_DTYPES,
    check_like,
    check_table,
    describe,
    flat_indices,
    flat_values,
    refuse,
)
from rnnlab.kernels.sparse.library import Gradient, kernels_for, operator

UPDATED_IN_BACKWARD: dict[int, list[tuple[Any, ...]]] = {}
"""By `id`, weights that get no gradient: backward lists the arguments of `add_weight_grad`."""


def _coalesced(rows: Tensor, sums: Tensor, limit: int) -> Tensor:
    shape = (limit, *sums.shape[1:])
    return torch.sparse_coo_tensor(rows, sums, shape, is_coalesced=True, check_invariants=False)


def _check_weight(weight: Tensor) -> None:
    check_table(weight)
    if weight.dim() != 2:
        raise ValueError(f"weight must be [input_size, output_size], got {describe(weight)}")


def _fake_output(
    weight: Tensor, bias: Any, keys: Any, values: Any, sizes: Tensor, _: int
) -> Tensor:
    return weight.new_empty(sizes.shape[0], weight.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, _, keys, values, sizes, ctx.key_offset = inputs
    ctx.limit, ctx.weight_id = weight.shape[0], id(weight) if weight.is_leaf else None
    ctx.save_for_backward(weight if values.requires_grad else None, keys, values, sizes)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    weight, keys, values, sizes = ctx.saved_tensors
    for_weight, for_bias, _, for_values = ctx.needs_input_grad[:4]
    of_bias = grad.sum(0) if for_bias else None
    of_values = values_grad(grad, weight, keys, sizes, ctx.key_offset) if for_values else None
    of_weight = None
    if for_weight and ctx.weight_id in UPDATED_IN_BACKWARD:
        # Not added yet, since the rest of this backward pass may need the weight as it was.
        UPDATED_IN_BACKWARD[ctx.weight_id].append((grad, keys, values, sizes, ctx.key_offset))
    elif for_weight:
        of_weight = weight_grad(grad, keys, values, sizes, ctx.key_offset, ctx.limit)
    return of_weight, of_bias, None, of_values, None, None


@operator(_fake_output, gradient=Gradient(_save, _backward))
def index_linear(
    weight: Tensor,
    bias: Tensor | None,
    keys: Tensor,
    values: Tensor,
    sizes: Tensor,
    key_offset: int,
) -> Tensor:
    _check_weight(weight)
    limit, width = weight.shape
    keys, sizes = flat_indices("keys", keys), flat_indices("sizes", sizes)
    values = flat_values(values, keys, weight.dtype)
    if bias is not None:
        check_like("bias", bias, weight.dtype, (width,))
        bias = bias.contiguous()
    output = kernels_for(weight).index_linear(weight, bias, keys, values, sizes, key_offset)
    if output is None:
        refuse(keys, sizes, key_offset, limit)
    return output


def _fake_weight_grad(
    grad: Tensor, keys: Any, values: Any, sizes: Any, _: int, limit: int
) -> Tensor:
    # As on the meta device, a fake sparse tensor has a shape but no entries.
    return _coalesced(grad.new_empty(1, 0, dtype=torch.int64), grad[:0].clone(), limit)


@operator(_fake_weight_grad)
def weight_grad(
    grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int, limit: int
) -> Tensor:
    """`Σ value * grad[row]` for each key: a sparse tensor whose rows are sorted and distinct."""
    grad = grad.contiguous()
    check_table(grad)
    keys, sizes = flat_indices("keys", keys), flat_indices("sizes", sizes)
    values = flat_values(values, keys, grad.dtype)
    check_like("grad", grad, grad.dtype, (*sizes.shape, *grad.shape[1:]))
    result = kernels_for(grad).weight_grad(grad, keys, values, sizes, key_offset, limit)
    if result is None:
        refuse(keys, sizes, key_offset, limit)
    rows, sums = result
    return _coalesced(rows, sums, limit)


@operator(lambda *arguments: None, mutates=("weight",))
def add_weight_grad(
    weight: Tensor, grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int
) -> None:
    """`weight += weight_grad(...)`, on the CPU."""
    if not weight.is_cpu:
        raise NotImplementedError(f"add_weight_grad has no kernel for {weight.device}")
    _check_weight(weight)
    keys, sizes = flat_indices("keys", keys), flat_indices("sizes", sizes)
    values = flat_values(values, keys, weight.dtype)
    check_like("grad", grad, weight.dtype, (sizes.shape[0], weight.shape[1]))
    if not kernels_for(weight).add_weight_grad(
        weight, grad.contiguous(), keys, values, sizes, key_offset
    ):
        refuse(keys, sizes, key_offset, len(weight))
    torch.autograd.graph.increment_version(weight)


def _fake_values_grad(grad: Tensor, weight: Tensor, keys: Tensor, sizes: Any, _: int) -> Tensor:
    return grad.new_empty(keys.shape, dtype=SUM_DTYPES[weight.dtype])


@operator(_fake_values_grad)
def values_grad(
    grad: Tensor, weight: Tensor, keys: Tensor, sizes: Tensor, key_offset: int
) -> Tensor:
    """`grad[row] · weight[key + key_offset]` for each entry."""
    _check_weight(weight)
    keys, sizes = flat_indices("keys", keys), flat_indices("sizes", sizes)
    check_like("grad", grad, weight.dtype, (sizes.shape[0], weight.shape[1]))
    result = kernels_for(weight).values_grad(grad.contiguous(), weight, keys, sizes, key_offset)
    if result is None:
        refuse(keys, sizes, key_offset, len(weight))
    return result


def merge_rows(gradient: Tensor) -> Tensor:
    """A sparse gradient with each row once. Unlike `coalesce`, it sums halves in float32, and
    costs one scan when autograd has only dropped the flag."""
    if gradient.sparse_dim() != 1:
        raise ValueError(
            f"A sparse gradient must be sparse in its rows alone, got {gradient.sparse_dim()} "
            f"sparse dimensions of {describe(gradient)}"
        )
    rows, limit = gradient._indices()[0].contiguous(), gradient.shape[0]
    if kernels_for(rows).rows_ascend(rows, limit):
        return gradient
    ones = torch.ones_like(rows)
    values = ones.to(SUM_DTYPES[gradient.dtype])
    return weight_grad(gradient._values(), rows, values, ones, 0, limit)
