"""Matrix products whose right operand is packed into panels, a tile's width of columns each.

Axes: `c[rows, columns] = a[rows, depth] @ b[depth, columns]`; names such as `a_row` are strides.
Panels are `[panel, depth, panel_width]`, with zeros past the last column.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.launch import Kernel, call_routine, dtype_name, helper, threads_for
from rnnlab.kernels.cpu.machine import BLAS_IS_SLOW, VECTOR_BYTES
from rnnlab.kernels.cpu.tile import TILE_ROWS, TILE_VECTORS, multiply_tile
from rnnlab.kernels.cpu.vector import Pointer, advance, lane_count, load_first, store
from rnnlab.kernels.memory import empty_large

# A block of `b` this deep and wide, and this many rows of `a` and `c`, share the L2 cache.
BLOCK_DEPTH = 256
BLOCK_COLUMNS = 512
BLOCK_ROWS = 48

_ROUTINE = """
from numba import cfunc, types
from rnnlab.kernels.cpu.matmul import multiply_panels

values, size = types.CPointer(types.{dtype}), types.int64
signature = types.void(values, size, values, size, size, values, size, size, size, size)


@cfunc(signature, cache=True, error_model="numpy")
def routine(c, c_row, a, a_row, a_column, panels, rows, depth, columns, add):
    multiply_panels(c, c_row, a, a_row, a_column, panels, rows, depth, columns, add)
"""


@cache
def multiply_routine(dtype: torch.dtype) -> int:
    """The address of `multiply_panels`, for `call_routine`."""
    return load_module(_ROUTINE.format(dtype=dtype_name(dtype))).routine.address


def pack(b: Tensor) -> Tensor:
    """The panels of the matrix `b`, which may have any strides."""
    depth, columns = b.shape
    width = TILE_VECTORS * VECTOR_BYTES // b.element_size()
    panels = empty_large((-(-columns // width), depth, width), b)
    threads = threads_for(32 * panels.numel(), at_most=len(panels))
    _PACK(panels, b.resolve_neg(), *b.stride(), depth, columns, threads=threads)
    return panels


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for matrices, outside autograd, by the faster of PyTorch and the tiles."""
    few_rows = len(a) < BLOCK_ROWS * min(torch.get_num_threads(), max(1, b.numel() >> 16))
    suited = a.dtype in (torch.float32, torch.float64) and b.numel() and not few_rows
    return tiled_matmul(a, b) if BLAS_IS_SLOW and suited else torch.mm(a, b)


def tiled_matmul(a: Tensor, b: Tensor) -> Tensor:
    (rows, depth), columns = a.shape, b.shape[1]
    if len(b) != depth or a.dtype != b.dtype:
        raise ValueError(f"Cannot multiply {a.dtype} {list(a.shape)} by {b.dtype} {list(b.shape)}")
    c = empty_large((rows, columns), a)
    threads = threads_for(rows * depth * columns, at_most=rows // BLOCK_ROWS)
    scratch = a.new_empty(threads, BLOCK_DEPTH * BLOCK_COLUMNS)
    operands: tuple[Any, ...] = c, a.resolve_neg(), *a.stride(), b.resolve_neg(), *b.stride()
    _MATMUL(multiply_routine(a.dtype), scratch, *operands, rows, depth, columns, threads=threads)
    return c


@helper
def multiply_panels(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_column: int,
    panels: Pointer,
    rows: int,
    depth: int,
    columns: int,
    add: int,
) -> None:
    """`c` becomes, or with `add` gains, `a @ panels`."""
    width = TILE_VECTORS * lane_count(c)
    tiles = -(-rows // TILE_ROWS)
    for column in range(0, columns, width):
        panel = advance(panels, column * depth)
        filled = min(width, columns - column)
        row = 0
        for tile in range(tiles):
            # Tiles of nearly equal height: 8 rows run faster as 4 + 4 than as 6 + 2.
            height = (
                TILE_ROWS
                if rows - row == (tiles - tile) * TILE_ROWS
                else (rows - row) // (tiles - tile)
            )
            result, left = advance(c, row * c_row + column), advance(a, row * a_row)
            multiply_tile(
                result, c_row, left, a_row, a_column, panel, height, depth, filled, add != 0
            )
            row += height


@helper
def _fill_panels(
    panels: Pointer, b: Pointer, b_row: int, b_column: int, depth: int, columns: int
) -> None:
    lanes = lane_count(b)
    width = TILE_VECTORS * lanes
    for column in range(0, columns, width):
        panel, source = advance(panels, column * depth), advance(b, column * b_column)
        filled = min(width, columns - column)
        adjacent = filled if b_column == 1 else 0
        if adjacent or filled < width:
            for k in range(depth):
                for j in range(0, width, lanes):
                    store(panel, k * width + j, load_first(source, k * b_row + j, adjacent - j))
        if not adjacent:
            for start in range(0, depth, lanes):  # A transposing copy, one cache line at a time.
                for j in range(filled):
                    for k in range(start, min(start + lanes, depth)):
                        panel[k * width + j] = source[k * b_row + j * b_column]


def pack_part(
    part: int,
    parts: int,
    panels: Pointer,
    b: Pointer,
    b_row: int,
    b_column: int,
    depth: int,
    columns: int,
) -> None:
    width = TILE_VECTORS * lane_count(b)
    count = -(-columns // width)
    first = count * part // parts * width
    last = min(count * (part + 1) // parts * width, columns)
    source = advance(b, first * b_column)
    _fill_panels(advance(panels, first * depth), source, b_row, b_column, depth, last - first)


def matmul_part(
    part: int,
    parts: int,
    multiply: int,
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
    """One share of the rows. Each sum runs in the same order, whatever the number of parts."""
    panels = advance(scratch, part * BLOCK_DEPTH * BLOCK_COLUMNS)
    first, last = rows * part // parts, rows * (part + 1) // parts
    for j in range(0, columns, BLOCK_COLUMNS):
        wide = min(BLOCK_COLUMNS, columns - j)
        for k in range(0, depth, BLOCK_DEPTH):
            deep = min(BLOCK_DEPTH, depth - k)
            _fill_panels(panels, advance(b, k * b_row + j * b_column), b_row, b_column, deep, wide)
            for i in range(first, last, BLOCK_ROWS):
                result, left = advance(c, i * columns + j), advance(a, i * a_row + k * a_column)
                high = min(BLOCK_ROWS, last - i)
                call_routine(
                    multiply, result, columns, left, a_row, a_column, panels, high, deep, wide, k
                )


_PACK = Kernel.of(pack_part)
_MATMUL = Kernel.of(matmul_part)
