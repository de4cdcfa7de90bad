"""Checking a batch inside a kernel, and sharing it among threads."""

from array import array

from numba import njit, types
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, helper, threads_for
from rnnlab.kernels.cpu.vector import Pointer, pointer_to

# How many entries ahead a table's row is requested from memory.
PREFETCH_DISTANCE = 24

inlined = njit(
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True
)
"""A `helper` for the body of an innermost loop."""


def threads_for_entries(entries: int, width: int) -> int:
    """An entry takes about as long as 200 multiply-adds in a matrix product, and 4 more a value."""
    return threads_for(entries * (200 + 4 * width), at_most=entries)


def accepts(kernel: Kernel, *arguments: Tensor | int, threads: int, parts: int = 0) -> bool:
    """Runs a kernel whose first argument is the `verdict` that it may `reject`."""
    verdict = array("q", [1])
    kernel(verdict.buffer_info()[0], *arguments, threads=threads, parts=parts)
    return verdict[0] == 1


@helper
def reject(verdict: int) -> None:
    pointer_to(types.int64, verdict)[0] = 0


@helper
def keys_fit(keys: Pointer, start: int, stop: int, key_offset: int, limit: int) -> bool:
    largest = types.uint64(0)
    for entry in range(start, stop):
        largest = max(largest, types.uint64(keys[entry] + key_offset))
    return start == stop or largest < types.uint64(limit)


@helper
def share_of_batch(
    part: int,
    parts: int,
    keys: Pointer,
    sizes: Pointer,
    rows: int,
    entries: int,
    key_offset: int,
    limit: int,
) -> tuple[bool, int, int, int, int]:
    """Whether a part's share is sound, its range of rows, and the range of their entries.

    Shares are even in rows plus entries, so neither long rows nor empty ones pile up in one.
    """
    total, largest = 0, types.uint64(0)
    for row in range(rows):
        total += sizes[row]
        largest = max(largest, types.uint64(sizes[row]))
    if total != entries or largest > types.uint64(entries):
        return False, 0, 0, 0, 0
    first, start = _advance(sizes, 0, 0, (rows + entries) * part // parts)
    last, stop = _advance(sizes, first, start, (rows + entries) * (part + 1) // parts)
    return keys_fit(keys, start, stop, key_offset, limit), first, last, start, stop


@helper
def _advance(sizes: Pointer, row: int, entry: int, goal: int) -> tuple[int, int]:
    while row + entry < goal:
        entry += sizes[row]
        row += 1
    return row, entry
