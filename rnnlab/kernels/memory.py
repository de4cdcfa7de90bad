"""Memory for tables, gradients and sequences."""

import ctypes
import mmap
import sys

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20


def empty_large(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty(shape)`, on huge pages where Linux grants them.

    With 4 KiB pages, every row of a large table misses the TLB, and a fresh buffer spends more
    time in page faults than in sums.
    """
    table = like.new_empty(shape, dtype=dtype)
    if table.nbytes >= 2 * _HUGE_PAGE and sys.platform == "linux" and _is_host_memory(table):
        start = table.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        length = table.data_ptr() + table.nbytes - start
        ctypes.pythonapi.madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE
        )
    return table


def _is_host_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and type(tensor) is torch.Tensor
