"""The forward pass and the values' gradient. Threads split the rows of the batch."""

from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.maths import multiply_add, sum_of_lanes
from rnnlab.kernels.cpu.sparse.batch import (
    PREFETCH_DISTANCE,
    accepts,
    reject,
    share_of_batch,
    threads_for_entries,
)
from rnnlab.kernels.cpu.sparse.table import (
    ONE,
    Columns,
    lanes_of,
    prefetch,
    read,
    stored,
    write,
    zeros,
)
from rnnlab.kernels.cpu.sparse.widths import for_width
from rnnlab.kernels.cpu.vector import Pointer, advance, first_lane
from rnnlab.kernels.sparse.checks import SUM_DTYPES


def index_linear(
    weight: Tensor,
    bias: Tensor | None,
    keys: Tensor,
    values: Tensor,
    sizes: Tensor,
    key_offset: int,
) -> Tensor | None:
    (limit, width), rows, entries = weight.shape, sizes.numel(), keys.numel()
    output = weight.new_empty(rows, width)
    bias = weight.new_zeros(width) if bias is None else bias
    tensors = stored(output), stored(weight), stored(bias), keys, values, sizes.long()
    threads = threads_for_entries(entries, width)
    kernel = for_width(forward_part, width, values.itemsize)
    sound = accepts(kernel, *tensors, rows, entries, key_offset, limit, threads=threads)
    return output if sound else None


def values_grad(
    grad: Tensor, weight: Tensor, keys: Tensor, sizes: Tensor, key_offset: int
) -> Tensor | None:
    (limit, width), rows, entries = weight.shape, sizes.numel(), keys.numel()
    result = grad.new_empty(entries, dtype=SUM_DTYPES[grad.dtype])
    tensors = result, stored(grad), stored(weight), keys, sizes.long()
    threads = threads_for_entries(entries, width)
    sound = accepts(_DOTS, *tensors, rows, entries, key_offset, limit, width, threads=threads)
    return result if sound else None


def forward_part(
    columns: Columns,
    block: int,
    width: int,
    part: int,
    parts: int,
    verdict: int,
    output: Pointer,
    weight: Pointer,
    bias: Pointer,
    keys: Pointer,
    values: Pointer,
    sizes: Pointer,
    rows: int,
    entries: int,
    key_offset: int,
    limit: int,
) -> None:
    sound, first, last, start, stop = share_of_batch(
        part, parts, keys, sizes, rows, entries, key_offset, limit
    )
    if not sound:
        reject(verdict)
        return
    for row in range(first, last):
        for step in range(0, width, block):
            column = min(step, width - block)
            table, total = advance(weight, key_offset * width + column), read(bias, column, columns)
            for entry in range(start, start + sizes[row]):
                ahead = keys[min(entry + PREFETCH_DISTANCE, stop - 1)] * width
                if width > 4:  # Narrower rows take so few instructions that the CPU runs ahead.
                    prefetch(table, ahead, columns)
                if width > block:  # A block may start anywhere in a cache line.
                    prefetch(table, ahead + block - 1, ONE)
                total = multiply_add(
                    values[entry], read(table, keys[entry] * width, columns), total
                )
            write(output, row * width + column, total, columns)
        start += sizes[row]


def dots_part(
    part: int,
    parts: int,
    verdict: int,
    result: Pointer,
    grad: Pointer,
    weight: Pointer,
    keys: Pointer,
    sizes: Pointer,
    rows: int,
    entries: int,
    key_offset: int,
    limit: int,
    width: int,
) -> None:
    sound, first, last, start, stop = share_of_batch(
        part, parts, keys, sizes, rows, entries, key_offset, limit
    )
    if not sound:
        reject(verdict)
        return
    table = advance(weight, key_offset * width)
    for row in range(first, last):
        for entry in range(start, start + sizes[row]):
            at, ahead = keys[entry] * width, keys[min(entry + PREFETCH_DISTANCE, stop - 1)] * width
            total = zeros(grad, width)
            for column in range(0, width, lanes_of(result)):
                prefetch(table, ahead + column, ONE)
                count = width - column
                total = total + read(grad, row * width + column, count) * read(
                    table, at + column, count
                )
            result[entry] = first_lane(sum_of_lanes(total))
        start += sizes[row]


_DOTS = Kernel.of(dots_part)
