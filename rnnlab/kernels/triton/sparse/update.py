"""An optimiser's step on distinct rows, a tile of them to a program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rnnlab.kernels.sparse.update import RowRule
from rnnlab.kernels.triton.sparse.tiles import (
    BLOCK,
    find_rows,
    flag,
    kernel,
    program_range,
    tile_shape,
    widened,
)


def rows_ascend(rows: Tensor, limit: int) -> bool:
    """Whether `rows` lie in the table, each past the one before."""
    refused = rows.new_zeros((), dtype=torch.int32)
    _check_order[(triton.cdiv(len(rows), BLOCK),)](refused, rows, len(rows), limit, BLOCK)
    return not refused


def update_rows(
    table: Tensor,
    mean: Tensor | None,
    square: Tensor | None,
    peak: Tensor | None,
    rows: Tensor,
    grads: Tensor,
    rule: RowRule,
) -> None:
    width = table.shape[1:].numel()
    height, columns = tile_shape(width)
    height //= 2  # Up to five tiles are live at once.
    _update[triton.cdiv(len(rows), height), triton.cdiv(width, columns)](
        table, mean, square, peak, rows, grads, len(rows), len(table), *rule, width, height, columns
    )


@kernel
def _check_order(refused, keys, count, limit, BLOCK: tl.constexpr):
    i = program_range(BLOCK)
    row, inside = find_rows(keys, i, i < count, 0, limit)
    before = tl.load(keys + i - 1, (i > 0) & (i < count), other=-1)
    flag(refused, (i < count) & ~(inside & (before < row)))


@kernel
def _update(
    table,
    mean,
    square,
    peak,
    keys,
    grads,
    count,
    limit,
    rate: tl.float64,
    scale: tl.float64,
    decay: tl.float64,
    keep: tl.float64,
    mean_keep: tl.float64,
    mean_gain: tl.float64,
    gradient_share: tl.float64,
    mean_share: tl.float64,
    square_keep: tl.float64,
    square_gain: tl.float64,
    root_scale: tl.float64,
    eps: tl.float64,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    i, column = program_range(ROWS), program_range(COLUMNS, 1)
    row, inside = find_rows(keys, i, i < count, 0, limit)
    at, wanted = row[:, None] * WIDTH + column, inside[:, None] & (column < WIDTH)
    w = widened(tl.load(table + at, wanted, other=0))
    gradient = widened(tl.load(grads + i[:, None] * WIDTH + column, wanted, other=0))
    g = _times(scale, gradient) + _times(decay, w)
    step = g
    if mean is not None:
        m = _times(mean_keep, widened(tl.load(mean + at, wanted, other=0))) + _times(mean_gain, g)
        tl.store(mean + at, m, wanted)
        step = _times(gradient_share, g) + _times(mean_share, m)
    if square is not None:
        v = _times(square_keep, widened(tl.load(square + at, wanted, other=1)))
        v += _times(square_gain, g) * g
        tl.store(square + at, v, wanted)
        if peak is not None:
            v = tl.maximum(v, widened(tl.load(peak + at, wanted, other=0)), tl.PropagateNan.ALL)
            tl.store(peak + at, v, wanted)
        step /= _times(root_scale, tl.sqrt(v)) + tl.full((), eps, v.dtype)
    tl.store(table + at, _times(keep, w) - _times(rate, step), wanted)


@triton.jit
def _times(coefficient, x):
    """In the precision of `x`: coefficients arrive as float64, for the sake of float64 tables."""
    return tl.full((), coefficient, x.dtype) * x
