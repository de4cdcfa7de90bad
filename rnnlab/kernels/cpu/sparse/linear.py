"""The forward pass and the values' gradient. Threads split the rows of the batch."""

from typing import Any

from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, helper
from rnnlab.kernels.cpu.maths import sum_of_lanes
from rnnlab.kernels.cpu.sparse.batch import (
    PREFETCH_DISTANCE,
    accepts,
    reject,
    share_of_batch,
    threads_for_entries,
)
from rnnlab.kernels.cpu.sparse.table import Pointer, lanes_of, prefetch, read, stored, write, zeros
from rnnlab.kernels.cpu.vector import advance, first_lane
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
    sound = accepts(_FORWARD, *tensors, rows, entries, key_offset, limit, width, threads=threads)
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
    width: int,
) -> None:
    sound, first, last, start, stop = share_of_batch(
        part, parts, keys, sizes, rows, entries, key_offset, limit
    )
    if not sound:
        reject(verdict)
        return
    lanes = lanes_of(values)
    for row in range(first, last):
        span = start, start + sizes[row], stop - 1
        column = 0
        while column < width:
            result, begin = advance(output, row * width + column), advance(bias, column)
            table = advance(weight, key_offset * width + column)
            if width == 1:
                _sum_one_vector(result, begin, table, 1, keys, values, span, None)
            elif width - column < 4 * lanes:
                _sum_one_vector(result, begin, table, width, keys, values, span, width - column)
            else:
                _sum_four_vectors(result, begin, table, width, keys, values, span)
                column += 3 * lanes
            column += lanes
        start += sizes[row]


@helper
def _sum_one_vector(
    result: Pointer,
    bias: Pointer,
    table: Pointer,
    width: int,
    keys: Pointer,
    values: Pointer,
    span: Any,
    count: int | None,
) -> None:
    start, stop, last_entry = span
    total = read(bias, 0, count)
    for entry in range(start, stop):
        if count is not None:  # Single values are read fast enough for the processor to run ahead.
            prefetch(table, keys[min(entry + PREFETCH_DISTANCE, last_entry)] * width)
        total = total + values[entry] * read(table, keys[entry] * width, count)
    write(result, 0, total, count)


@helper
def _sum_four_vectors(
    result: Pointer,
    bias: Pointer,
    table: Pointer,
    width: int,
    keys: Pointer,
    values: Pointer,
    span: Any,
) -> None:
    start, stop, last_entry = span
    n = lanes_of(values)
    a, b, c, d = read(bias, 0, n), read(bias, n, n), read(bias, 2 * n, n), read(bias, 3 * n, n)
    for entry in range(start, stop):
        ahead = keys[min(entry + PREFETCH_DISTANCE, last_entry)] * width
        for vector in range(4):
            prefetch(table, ahead + vector * n)
        value, at = values[entry], keys[entry] * width
        a = a + value * read(table, at, n)
        b = b + value * read(table, at + n, n)
        c = c + value * read(table, at + 2 * n, n)
        d = d + value * read(table, at + 3 * n, n)
    write(result, 0, a, n)
    write(result, n, b, n)
    write(result, 2 * n, c, n)
    write(result, 3 * n, d, n)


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
            total = zeros(grad)
            for column in range(0, width, lanes_of(result)):
                prefetch(table, ahead + column)
                count = width - column
                total = total + read(grad, row * width + column, count) * read(
                    table, at + column, count
                )
            result[entry] = first_lane(sum_of_lanes(total))
        start += sizes[row]


_FORWARD = Kernel.of(forward_part)
_DOTS = Kernel.of(dots_part)
