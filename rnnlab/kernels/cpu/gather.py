"""Copying some rows of a ragged array, which may be mapped from a file, into a batch."""

import numpy as np
import torch
from numba import types
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, threads_for
from rnnlab.kernels.cpu.sparse.table import Columns, prefetch
from rnnlab.kernels.cpu.vector import Pointer, pointer_to

_ROWS_AHEAD = 4
_OPENING = Columns(64)  # how much of a row is requested ahead


def gather_rows(
    starts: np.ndarray, keys: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    """The keys, values and sizes of `rows`. Row `i` spans `starts[i]` to `starts[i + 1]`."""
    keys, values = np.ascontiguousarray(keys, np.int32), np.ascontiguousarray(values, np.float32)
    firsts, lasts = starts[rows], starts[rows + 1]
    sizes = lasts - firsts
    if len(rows) and (
        min(firsts.min(), sizes.min()) < 0 or lasts.max() > min(keys.size, values.size)
    ):
        raise ValueError("The rows do not lie within the entries")
    ends = sizes.cumsum()
    entries = int(sizes.sum())
    out = torch.empty(entries, dtype=torch.int32), torch.empty(entries, dtype=torch.float32)
    # Addresses, since PyTorch has no read-only tensors.
    sources = keys.ctypes.data, values.ctypes.data
    places = map(torch.from_numpy, (firsts, sizes, ends))
    _COPY(*sources, len(rows), *places, *out, threads=threads_for(entries * 20, len(rows)))
    return *out, torch.from_numpy(sizes)


def copy_rows(
    part: int,
    parts: int,
    key_address: int,
    value_address: int,
    rows: int,
    firsts: Pointer,
    sizes: Pointer,
    ends: Pointer,
    out_keys: Pointer,
    out_values: Pointer,
) -> None:
    keys, values = pointer_to(types.int32, key_address), pointer_to(types.float32, value_address)
    for row in range(rows * part // parts, rows * (part + 1) // parts):
        ahead = firsts[min(row + _ROWS_AHEAD, rows - 1)]
        prefetch(keys, ahead, _OPENING)
        prefetch(values, ahead, _OPENING)
        source, target = firsts[row], ends[row] - sizes[row]
        for entry in range(sizes[row]):
            out_keys[target + entry] = keys[source + entry]
        for entry in range(sizes[row]):
            out_values[target + entry] = values[source + entry]


_COPY = Kernel.of(copy_rows)
