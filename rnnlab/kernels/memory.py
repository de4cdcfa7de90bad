"""Memory for tables, gradients and sequences."""

import ctypes
import math
import mmap
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

_HUGE_PAGE = 2 << 20
# Linux's number. Some portable builds of Python have an `mmap` without it.
_MADV_FREE = 8
# From this size on, `malloc` takes new pages every time, and Linux has to clear each of them.
REUSED_BYTES = 32 << 20
_spare_blocks: deque[mmap.mmap] = deque()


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


def allocator(shape: tuple[int, ...], like: Tensor, hidden: bool = False) -> Callable[[], Tensor]:
    """For many calls of `empty_large` or, if `hidden`, of `scratch`. Small ones take less time."""
    if (count := math.prod(shape)) * like.itemsize < 2 * _HUGE_PAGE:
        return partial(like.new_empty, *shape or [()])
    return partial(scratch, count, like) if hidden else partial(empty_large, shape, like)


def scratch(count: int, like: Tensor) -> Tensor:
    """Host memory for values that no user sees. A large block is used again once it is let go.

    Linux may take a spare block's pages whenever it needs them. There are never more blocks than
    were once in use together.
    """
    size = count * like.itemsize
    block = _block(size) if size >= REUSED_BYTES and sys.platform == "linux" else None
    if block is None:
        return empty_large((count,), like)
    lease = memoryview(block)
    weakref.finalize(lease, lambda: _spare_blocks.append(_advise(block, _MADV_FREE)))
    return torch.frombuffer(lease, dtype=like.dtype, count=count)


def release_scratch() -> None:
    _spare_blocks.clear()


def _block(size: int) -> mmap.mmap | None:
    """The first spare one that is large enough. Those before it go, and a new one replaces them."""
    with suppress(IndexError):
        while len(block := _spare_blocks.pop()) < size:
            pass
        return block
    with suppress(OSError):  # Out of memory, for which programs expect PyTorch's error.
        return _advise(mmap.mmap(-1, size, mmap.MAP_PRIVATE), mmap.MADV_HUGEPAGE)
    return None


def _advise(block: mmap.mmap, advice: int) -> mmap.mmap:
    with suppress(OSError):  # A kernel may be built without it.
        block.madvise(advice)
    return block


def _is_host_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and type(tensor) is torch.Tensor
