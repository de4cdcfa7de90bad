"""The weight's gradient: entries are sorted by key, and each run of one key is summed.

Each thread owns a range of keys, so there are no atomics, and a sum runs in the order of the
entries for any number of threads. What is sorted is a word with the table's row in its high bits
and the entry's position in its low bits. A small table is left to `tally`.
"""

from array import array

import torch
from numba import types
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, helper
from rnnlab.kernels.cpu.sparse import tally
from rnnlab.kernels.cpu.sparse.batch import (
    accepts,
    reject,
    share_of_batch,
    threads_for_entries,
)
from rnnlab.kernels.cpu.sparse.table import Columns, read, stored, write, zeros
from rnnlab.kernels.cpu.sparse.widths import for_width
from rnnlab.kernels.cpu.vector import Pointer, advance, keep_first, pointer_to
from rnnlab.kernels.memory import empty_large

# A pass of the sort writes to one cache line for each value of a digit.
DIGIT_BITS = 11
# How many keys the threads look at to divide the range evenly.
SAMPLE = 256

# What a part of the sort tells the same part of the sum.
START, COUNT, DISTINCT, FIELDS = range(4)


def weight_grad(
    grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int, limit: int
) -> tuple[Tensor, Tensor] | None:
    rows, entries, row_shape = sizes.numel(), keys.numel(), grad.shape[1:]
    width, entry_bits, key_bits = row_shape.numel(), entries.bit_length(), (limit - 1).bit_length()
    if tally.suits(limit, width, entries):
        return tally.weight_grad(grad, keys, values, sizes, key_offset, limit)
    if entry_bits + key_bits > 63:
        raise ValueError(f"A batch of {entries} keys is too large for a table of {limit} rows")
    threads = threads_for_entries(entries, width)
    sizes = sizes.long()
    scratch = empty_large((2 * (entries + threads) + (threads << DIGIT_BITS),), sizes)
    owners = sizes.new_empty(entries, dtype=torch.int32 if rows < 2**31 else torch.int64)
    summary = array("q", [0] * (FIELDS * threads))
    shared = summary.buffer_info()[0], scratch, owners, entry_bits
    batch = keys, sizes, rows, entries, key_offset, limit
    if not accepts(_SORT, *shared, key_bits, *batch, threads=threads):
        return None
    distinct = sum(summary[DISTINCT::FIELDS])
    touched, sums = sizes.new_empty(1, distinct), empty_large((distinct, *row_shape), grad)
    kernel = for_width(sum_part, width, values.itemsize)
    kernel(*shared, touched, stored(sums), stored(grad), values, threads=threads)
    return touched, sums


def sort_part(
    part: int,
    parts: int,
    verdict: int,
    summary: int,
    scratch: Pointer,
    owners: Pointer,
    entry_bits: int,
    key_bits: int,
    keys: Pointer,
    sizes: Pointer,
    rows: int,
    entries: int,
    key_offset: int,
    limit: int,
) -> None:
    """Sorts the words of this part's keys, and notes the owning row for its share of entries."""
    sound, first, last, entry, _ = share_of_batch(
        part, parts, keys, sizes, rows, entries, key_offset, limit
    )
    if not sound:
        reject(verdict)
        return
    for row in range(first, last):
        size = sizes[row]
        for i in range(size):
            owners[entry + i] = row
        entry += size

    low = _quantile(keys, entries, key_offset, limit, part, parts)
    high = _quantile(keys, entries, key_offset, limit, part + 1, parts)
    start = part  # Each part has one spare word, for the loop below that has no branch.
    for entry in range(entries if part else 0):
        start += types.uint64(keys[entry] + key_offset) < types.uint64(low)
    passes = -(-key_bits // DIGIT_BITS)
    words, spare = advance(scratch, start), advance(scratch, entries + parts + start)
    if passes % 2:  # So that the last pass ends in the first half of the scratch.
        words, spare = spare, words
    count = 0
    for entry in range(entries):
        key = keys[entry] + key_offset
        words[count] = key << entry_bits | entry
        count += types.uint64(key - low) < types.uint64(high - low)

    places = advance(scratch, 2 * (entries + parts) + (part << DIGIT_BITS))
    for number in range(passes):
        bits = -(-key_bits // passes)
        _sort_by_digit(words, spare, count, places, entry_bits + number * bits, bits)
        words, spare = spare, words

    distinct = min(count, 1)
    for i in range(1, count):
        distinct += words[i] >> entry_bits != words[i - 1] >> entry_bits
    mine = advance(pointer_to(types.int64, summary), part * FIELDS)
    mine[START], mine[COUNT], mine[DISTINCT] = start, count, distinct


@helper
def _quantile(
    keys: Pointer, entries: int, key_offset: int, limit: int, part: int, parts: int
) -> int:
    """The first row of the table that has `part / parts` of a sample of the keys below it."""
    if part == 0 or part == parts:
        return limit if part else 0
    stride = entries // SAMPLE | 1
    wanted = entries // stride * part // parts
    low, high = 0, limit
    while low < high:
        middle, below = (low + high) // 2, 0
        for entry in range(0, entries, stride):
            below += keys[entry] + key_offset < middle
        low, high = (middle + 1, high) if below < wanted else (low, middle)
    return low


@helper
def _sort_by_digit(
    source: Pointer, target: Pointer, count: int, places: Pointer, shift: int, bits: int
) -> None:
    mask = (1 << bits) - 1
    for digit in range(mask + 1):
        places[digit] = 0
    for i in range(count):
        places[source[i] >> shift & mask] += 1
    place = 0
    for digit in range(mask + 1):
        places[digit], place = place, place + places[digit]
    for i in range(count):
        word = source[i]
        digit = word >> shift & mask
        place = places[digit]
        target[place], places[digit] = word, place + 1


def sum_part(
    columns: Columns,
    block: int,
    width: int,
    part: int,
    parts: int,
    summary: int,
    scratch: Pointer,
    owners: Pointer,
    entry_bits: int,
    touched: Pointer,
    sums: Pointer,
    grad: Pointer,
    values: Pointer,
) -> None:
    """Runs are short and uneven, so a branch at their ends would often be mispredicted. Instead
    every entry stores the sum so far, and a new key clears it."""
    fields, first = pointer_to(types.int64, summary), 0
    for earlier in range(part):
        first += fields[earlier * FIELDS + DISTINCT]
    words, count = advance(scratch, fields[part * FIELDS + START]), fields[part * FIELDS + COUNT]
    for step in range(0, width, block):
        column = min(step, width - block)
        total = zero = zeros(grad, columns)
        previous, slot = -1, first - 1
        for i in range(count):
            key, entry = words[i] >> entry_bits, words[i] & (1 << entry_bits) - 1
            term = values[entry] * read(grad, owners[entry] * width + column, columns)
            total = keep_first(total, block * (key == previous), zero) + term
            slot += key != previous
            touched[slot] = previous = key
            write(sums, slot * width + column, total, columns)


_SORT = Kernel.of(sort_part)
