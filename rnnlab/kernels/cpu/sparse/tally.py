"""The weight's gradient for a table with no more values than the batch has entries.

Nothing is sorted: each share of the batch adds into its own table of totals, and those are added in
order. The shares follow from the sizes alone, so the bits do not depend on the number of threads.
"""

import numpy as np
import torch
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.sparse.batch import accepts, reject, share_of_batch, threads_for_entries
from rnnlab.kernels.cpu.sparse.scatter import add_to_row
from rnnlab.kernels.cpu.sparse.table import stored
from rnnlab.kernels.cpu.stretches import add, clear
from rnnlab.kernels.cpu.vector import Pointer, advance

MOST_SHARES = 16
# Fewer entries than this are not worth a share of their own.
ENTRIES_PER_SHARE = 1 << 15


def suits(limit: int, width: int, entries: int) -> bool:
    """Whether totals of the whole table take no more memory than the batch's values."""
    return 0 < limit * width <= entries


def weight_grad(
    grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int, limit: int
) -> tuple[Tensor, Tensor] | None:
    rows, entries, row_shape = sizes.numel(), keys.numel(), grad.shape[1:]
    width = row_shape.numel()
    room = min(MOST_SHARES, entries // max(limit * width, ENTRIES_PER_SHARE)) or 1
    shares = 1 << room.bit_length() - 1  # A power of two divides evenly among most teams.
    totals = values.new_empty(shares, limit, width)
    seen = values.new_empty(shares, limit, dtype=torch.uint8)
    tensors = totals, seen, stored(grad), keys, values, sizes.long()
    numbers = rows, entries, key_offset, limit, width
    threads = min(shares, threads_for_entries(entries, width))
    if not accepts(_TALLY, *tensors, *numbers, threads=threads, parts=shares):
        return None
    # PyTorch's `nonzero` branches on each value, and takes longer than the sums.
    touched = torch.from_numpy(np.flatnonzero(seen.numpy().any(0)))
    sums = values.new_empty(len(touched), *row_shape)
    _MERGE(sums, totals, touched, len(touched), shares, limit, width, threads=threads)
    return touched[None], sums.to(grad.dtype)


def tally_part(
    part: int,
    parts: int,
    verdict: int,
    totals: Pointer,
    seen: Pointer,
    grad: Pointer,
    keys: Pointer,
    values: Pointer,
    sizes: Pointer,
    rows: int,
    entries: int,
    key_offset: int,
    limit: int,
    width: int,
) -> None:
    sound, first, last, start, _ = share_of_batch(
        part, parts, keys, sizes, rows, entries, key_offset, limit
    )
    if not sound:
        reject(verdict)
        return
    # Cleared here, the totals are in the cache of the thread that adds to them.
    clear(advance(totals, part * limit * width), limit * width)
    clear(advance(seen, part * limit), limit)
    origin = part * limit + key_offset
    table, marks = advance(totals, origin * width), advance(seen, origin)
    for row in range(first, last):
        for entry in range(start, start + sizes[row]):
            key = keys[entry]
            marks[key] = 1
            add_to_row(table, key, key, values[entry], grad, row, width)
        start += sizes[row]


def merge_part(
    part: int,
    parts: int,
    sums: Pointer,
    totals: Pointer,
    touched: Pointer,
    count: int,
    shares: int,
    limit: int,
    width: int,
) -> None:
    first, last = count * part // parts, count * (part + 1) // parts
    if first == last:
        return
    start, stop = touched[first] * width, (touched[last - 1] + 1) * width
    for share in range(1, shares):
        add(advance(totals, start), advance(totals, share * limit * width + start), stop - start)
    for i in range(first, last):
        for j in range(width):
            sums[i * width + j] = totals[touched[i] * width + j]


_TALLY, _MERGE = Kernel.of(tally_part), Kernel.of(merge_part)
