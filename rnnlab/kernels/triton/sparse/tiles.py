"""What the kernels share: how a tile is laid over rows and columns, and how a key is followed."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

# The values that a program of four warps has in flight: four 16-byte loads for each thread.
TILE = 2048
MAX_COLUMNS = 128
# The entries of a program that reads no rows of a table.
BLOCK = 512

# What changes from batch to batch. Slices of a data set are aligned in any way, too.
VARYING = ["keys", "values", "entries", "count", "key_offset", "limit"]


def tile_shape(width: int) -> tuple[int, int]:
    """The rows and columns of a tile over a table `width` wide."""
    columns = min(triton.next_power_of_2(max(width, 1)), MAX_COLUMNS)
    return min(TILE // columns, BLOCK), columns


def kernel(function: Callable[..., None]) -> Any:
    return triton.jit(function, do_not_specialize=VARYING)


@triton.jit
def program_range(size: tl.constexpr, axis: tl.constexpr = 0):
    """This program's block of `size` consecutive positions."""
    return tl.program_id(axis).to(tl.int64) * size + tl.arange(0, size)


@triton.jit
def find_rows(keys, entry, wanted, key_offset, limit):
    """The table's rows for the wanted entries, and which of them lie inside the table."""
    row = tl.load(keys + entry, wanted, other=0).to(tl.int64) + key_offset
    return row, wanted & (row >= 0) & (row < limit)


@triton.jit
def widened(x):
    """Half precision as float32."""
    return x.to(tl.float64 if x.dtype == tl.float64 else tl.float32)


@triton.jit
def find_span(ends, segment, wanted):
    """The first entry of a segment, and the one past its last."""
    start = tl.load(ends + segment - 1, wanted & (segment > 0), other=0)
    return start, tl.load(ends + segment, wanted, other=0)


@triton.jit
def span_fits(segment, start, stop, count, entries):
    """Whether a span runs forwards inside the entries, and the last one uses them up."""
    inside = (start >= 0) & (start <= stop) & (stop <= entries)
    return inside & ((segment != count - 1) | (stop == entries))


@triton.jit
def flag(address, where):
    """Sets a flag if any lane says so. All writers write the same, so they need no order."""
    tl.store(address + tl.zeros(where.shape, tl.int32), 1, where)
