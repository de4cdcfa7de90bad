"""The forward pass and its two gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rnnlab.kernels.sparse.checks import SUM_DTYPES
from rnnlab.kernels.triton.sparse.segments import Segments
from rnnlab.kernels.triton.sparse.tiles import (
    BLOCK,
    find_rows,
    find_span,
    flag,
    kernel,
    program_range,
    span_fits,
    tile_shape,
    widened,
)

# The stride and the piece of segments: rows of tens of keys, and keys that mostly occur once.
ROWS = 32, 512
RUNS = 1, 32


def index_linear(
    weight: Tensor,
    bias: Tensor | None,
    keys: Tensor,
    values: Tensor,
    sizes: Tensor,
    key_offset: int,
) -> Tensor | None:
    output = weight.new_empty(sizes.shape[0], weight.shape[1])
    if not sizes.shape[0]:
        return None if keys.shape[0] else output
    rows = Segments(output, weight, bias, keys, values, sizes.cumsum(0), key_offset, *ROWS)
    report = rows.sum_short()
    refused, has_long = report.tolist()
    if has_long and not refused:
        rows.sum_long(report)
        refused, _ = report.tolist()
    return None if refused else output


def weight_grad(
    grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int, limit: int
) -> tuple[Tensor, Tensor] | None:
    """The forward pass of the transposed batch: its rows are the keys, and its table is `grad`."""
    owners, rows, refused = _entries(keys, sizes, key_offset, limit)
    rows, order = rows.sort(stable=True)
    touched, counts = rows.unique_consecutive(return_counts=True)
    if refused:
        return None
    sums = grad.new_empty(len(touched), *grad.shape[1:])
    if sums.numel():
        result, table = sums.view(len(sums), -1), grad.view(len(grad), -1)
        runs = Segments(
            result, table, None, owners[order], values[order], counts.cumsum(0), 0, *RUNS
        )
        runs.sum_long(runs.sum_short())
    return touched.long()[None], sums


def values_grad(
    grad: Tensor, weight: Tensor, keys: Tensor, sizes: Tensor, key_offset: int
) -> Tensor | None:
    entries, (limit, width) = len(keys), weight.shape
    owners, _, refused = _entries(keys, sizes, key_offset, limit)
    if refused:
        return None
    result = grad.new_empty(entries, dtype=SUM_DTYPES[grad.dtype])
    rows, columns = tile_shape(width)
    _dots[(triton.cdiv(entries, rows),)](
        result, grad, weight, keys, owners, entries, key_offset, limit, width, rows, columns
    )
    return result


def _entries(
    keys: Tensor, sizes: Tensor, key_offset: int, limit: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each entry's row of the batch and of the table, and whether any key or size is bad."""
    count, entries = len(sizes), len(keys)
    # Sorting takes a pass for each byte.
    dtype = torch.int32 if max(limit, count) < 2**31 else torch.int64
    owners, rows = keys.new_empty(entries, dtype=dtype), keys.new_empty(entries, dtype=dtype)
    refused = keys.new_full((), entries > 0 and count == 0, dtype=torch.int32)
    _locate[(triton.cdiv(max(entries, count), BLOCK),)](
        owners, rows, refused, keys, sizes.cumsum(0), count, entries, key_offset, limit, BLOCK
    )
    return owners, rows, refused


@kernel
def _locate(
    owners, rows, refused, keys, ends, count, entries, key_offset, limit, BLOCK: tl.constexpr
):
    """Position `i` checks the size of row `i`, and finds the rows of entry `i`."""
    i = program_range(BLOCK)
    start, stop = find_span(ends, i, i < count)
    row, inside = find_rows(keys, i, i < entries, key_offset, limit)
    low, span = tl.zeros((BLOCK,), tl.int64), tl.cast(count, tl.int64)
    while span > 1:  # A binary search for the first row that ends past the entry.
        half = span // 2
        low = tl.where(tl.load(ends + low + half - 1) <= i, low + half, low)
        span -= half
    tl.store(owners + i, low, i < entries)
    tl.store(rows + i, row, i < entries)
    flag(
        refused,
        ~span_fits(i, start, stop, count, entries) | ((i < entries) & ~inside),
    )


@kernel
def _dots(
    result,
    grad,
    weight,
    keys,
    owners,
    entries,
    key_offset,
    limit,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    entry = program_range(ROWS)
    row, inside = find_rows(keys, entry, entry < entries, key_offset, limit)
    owner = tl.load(owners + entry, inside, other=0).to(tl.int64)
    total = tl.zeros((ROWS, COLUMNS), result.dtype.element_ty)
    for first in range(0, WIDTH, COLUMNS):
        column = first + tl.arange(0, COLUMNS)
        wanted = inside[:, None] & (column < WIDTH)
        weights = tl.load(weight + row[:, None] * WIDTH + column, wanted, other=0)
        grads = tl.load(grad + owner[:, None] * WIDTH + column, wanted, other=0)
        total += widened(weights) * widened(grads)
    tl.store(result + entry, tl.sum(total, 1), entry < entries)
