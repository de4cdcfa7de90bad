"""Adds a weight's gradient into the weight as it is computed, with no sort and no buffer.

Each thread owns some of the keys and takes their entries in order, so results always repeat.
"""

from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.sparse.batch import (
    PREFETCH_DISTANCE,
    accepts,
    inlined,
    reject,
    share_of_batch,
    threads_for_entries,
)
from rnnlab.kernels.cpu.sparse.table import ONE, lanes_of, prefetch, read, stored, write
from rnnlab.kernels.cpu.vector import Pointer, advance

# A thread picks out its own among this many entries at a time.
CHUNK = 2048


def add_weight_grad(
    weight: Tensor, grad: Tensor, keys: Tensor, values: Tensor, sizes: Tensor, key_offset: int
) -> bool:
    """Returns whether the batch was sound. If not, nothing has changed."""
    (limit, width), rows, entries = weight.shape, sizes.numel(), keys.numel()
    threads, sizes = threads_for_entries(entries, width), sizes.long()
    tensors = sizes.new_empty(threads, 2 * CHUNK), stored(weight), stored(grad), keys, values, sizes
    return accepts(_SCATTER, *tensors, rows, entries, key_offset, limit, width, threads=threads)


def scatter_part(
    part: int,
    parts: int,
    verdict: int,
    scratch: Pointer,
    weight: Pointer,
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
    if not share_of_batch(0, 1, keys, sizes, rows, entries, key_offset, limit)[0]:
        reject(verdict)
        return
    mine, owners = advance(scratch, 2 * part * CHUNK), advance(scratch, (2 * part + 1) * CHUNK)
    table, row, row_stop = advance(weight, key_offset * width), -1, 0
    for start in range(0, entries, CHUNK):
        count = 0
        for entry in range(start, min(start + CHUNK, entries)):
            while entry == row_stop:
                row += 1
                row_stop += sizes[row]
            mine[count], owners[count] = entry, row
            # Sixteen neighbours have one owner, so that threads share no cache line.
            count += ((keys[entry] + key_offset >> 4) * 40503 & 0xFFFF) * parts >> 16 == part
        for i in range(count):
            entry, ahead = mine[i], keys[mine[min(i + PREFETCH_DISTANCE, count - 1)]]
            add_to_row(table, keys[entry], ahead, values[entry], grad, owners[i], width)


@inlined
def add_to_row(
    table: Pointer, key: int, ahead: int, value: float, grad: Pointer, row: int, width: int
) -> None:
    """`table[key] += value * grad[row]`, while `table[ahead]` is fetched."""
    if width == 1:
        prefetch(table, ahead, ONE)
        write(table, key, read(table, key, ONE) + value * read(grad, row, ONE), ONE)
        return
    for column in range(0, width, lanes_of(table)):
        prefetch(table, ahead * width + column, ONE)
        left, at = width - column, key * width + column
        change = value * read(grad, row * width + column, left)
        write(table, at, read(table, at, left) + change, left)


_SCATTER = Kernel.of(scatter_part)
