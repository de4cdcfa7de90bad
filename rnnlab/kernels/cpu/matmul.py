"""Whole matrix products, from the routines of `panels`."""

from typing import Any

import torch
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, call_routine, threads_for
from rnnlab.kernels.cpu.machine import IS_AMD
from rnnlab.kernels.cpu.panels import ADD, Routines, panel_share, routines
from rnnlab.kernels.cpu.team import PACKING_ROWS
from rnnlab.kernels.cpu.vector import Pointer, advance
from rnnlab.kernels.memory import empty_large

# A block of `b` this deep and wide, and this many rows of `a` and `c`, share the L2 cache.
BLOCK_DEPTH = 256
BLOCK_COLUMNS = 512
BLOCK_ROWS = 48


def pack(b: Tensor, using: Routines) -> Tensor:
    """The panels of the matrix `b`, which may have any strides."""
    (depth, columns), b = b.shape, _dense_one_way(b)
    panels = empty_large((using.packed_size(depth, columns, b.dtype),), b)
    threads = threads_for(PACKING_ROWS * b.numel(), at_most=columns)
    _PACK(using.fill, panels, b, *b.stride(), depth, columns, threads=threads)
    return panels


def matmul(a: Tensor, b: Tensor, narrow: torch.dtype | None = None) -> Tensor:
    """`a @ b` for matrices, outside autograd, by the faster of PyTorch and the tiles.

    The operands may be rounded to `narrow`.
    """
    suited = a.dtype in (torch.float32, torch.float64) and b.numel() and len(a) >= BLOCK_ROWS
    if IS_AMD and suited:
        return tiled_matmul(a, b, narrow)
    return torch.mm(a.detach(), b.detach(), out=empty_large((len(a), b.shape[1]), a))


def tiled_matmul(a: Tensor, b: Tensor, narrow: torch.dtype | None = None) -> Tensor:
    (rows, depth), columns = a.shape, b.shape[1]
    if len(b) != depth or a.dtype != b.dtype:
        raise ValueError(f"Cannot multiply {a.dtype} {list(a.shape)} by {b.dtype} {list(b.shape)}")
    a, b, c = _dense_one_way(a), _dense_one_way(b), empty_large((rows, columns), a)
    threads = threads_for(rows * depth * columns, at_most=max(rows, columns) // BLOCK_ROWS)
    scratch = a.new_empty(threads, BLOCK_DEPTH * BLOCK_COLUMNS)
    operands: tuple[Any, ...] = c, a, *a.stride(), b, *b.stride()
    _MATMUL(*routines(a.dtype, narrow), scratch, *operands, rows, depth, columns, threads=threads)
    return c


def _dense_one_way(matrix: Tensor) -> Tensor:
    return (matrix if 1 in matrix.stride() else matrix.contiguous()).resolve_neg()


def pack_part(
    part: int,
    parts: int,
    fill: int,
    panels: Pointer,
    b: Pointer,
    b_row: int,
    b_column: int,
    depth: int,
    columns: int,
) -> None:
    call_routine(fill, panels, b, b_row, b_column, depth, columns, part, parts)


def matmul_part(
    part: int,
    parts: int,
    fill: int,
    multiply: int,
    terms: int,
    scratch: Pointer,
    c: Pointer,
    a: Pointer,
    a_row: int,
    a_column: int,
    b: Pointer,
    b_row: int,
    b_column: int,
    rows: int,
    depth: int,
    columns: int,
) -> None:
    """One share of the longer side."""
    panels = advance(scratch, part * BLOCK_DEPTH * BLOCK_COLUMNS)
    first, last, start, end = rows * part // parts, rows * (part + 1) // parts, 0, columns
    if columns > rows:
        first, last = 0, rows
        start, end, _ = panel_share(c, columns, part, parts)
    for j in range(start, end, BLOCK_COLUMNS):
        wide = min(BLOCK_COLUMNS, end - j)
        for k in range(0, depth, BLOCK_DEPTH * terms):
            deep, how = min(BLOCK_DEPTH * terms, depth - k), ADD if k else 0
            right = advance(b, k * b_row + j * b_column)
            call_routine(fill, panels, right, b_row, b_column, deep, wide, 0, 1)
            for i in range(first, last, BLOCK_ROWS):
                result, left = advance(c, i * columns + j), advance(a, i * a_row + k * a_column)
                high = min(BLOCK_ROWS, last - i)
                call_routine(
                    multiply, result, columns, left, a_row, a_column, panels, high, deep, wide, how
                )


_PACK = Kernel.of(pack_part)
_MATMUL = Kernel.of(matmul_part)
