"""The two routines behind every product: one packs the right operand, one multiplies by it.

Axes: `c[rows, columns] = a[rows, depth] @ b[depth, columns]`; names such as `a_row` are strides.
Panels are `[panel, depth, width]`: each holds the columns of one tile. Other kernels call the
routines by address, so each is compiled once.
"""

from functools import cache
from typing import Any, NamedTuple

import torch

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.launch import dtype_name, helper
from rnnlab.kernels.cpu.machine import HAS_BFLOAT16_PAIRS, VECTOR_BYTES
from rnnlab.kernels.cpu.tile import TILE_ROWS, TILE_VECTORS, multiply_tile, transpose_tile
from rnnlab.kernels.cpu.vector import Pointer, advance, lane_count, load_first, store

# The flags of `multiply`. A loop turns round at every step, and so starts on the panels that the
# last step left in the cache.
ADD, TURN = 1, 2

_ROUTINES = """
from numba import cfunc, types
from rnnlab.kernels.cpu.{module} import fill_panel, multiply_panels
from rnnlab.kernels.cpu.panels import panel_share
from rnnlab.kernels.cpu.vector import advance

values, size = types.CPointer(types.{dtype}), types.int64
options = dict(cache=True, error_model="numpy")


@cfunc(types.void(values, values, *[size] * 6), **options)
def fill(panels, b, b_row, b_column, depth, columns, part, parts):
    first, last, width = panel_share(b, columns, part, parts)
    for j in range(first, last, width):
        panel, source = advance(panels, j * -(-depth // {terms})), advance(b, j * b_column)
        fill_panel(panel, source, b_row, b_column, depth, min(width, columns - j))


@cfunc(types.void(values, size, values, size, size, values, *[size] * 4), **options)
def multiply(c, c_row, a, a_row, a_column, panels, rows, depth, columns, flags):
    pitch = -(-depth // {terms})
    multiply_panels(c, c_row, a, a_row, a_column, panels, pitch, rows, depth, columns, flags)
"""


class Routines(NamedTuple):
    fill: int
    multiply: int
    terms: int
    """How many terms of a sum share one value of a panel."""

    def packed_size(self, depth: int, columns: int, dtype: torch.dtype) -> int:
        return -(-depth // self.terms) * padded_columns(columns, dtype)


@cache
def routines(dtype: torch.dtype, narrow: torch.dtype | None = None) -> Routines:
    """With `narrow`, operands are rounded to that dtype if the processor gains by it."""
    paired = HAS_BFLOAT16_PAIRS and (dtype, narrow) == (torch.float32, torch.bfloat16)
    name, terms = ("bfloat", 2) if paired else ("panels", 1)
    module = load_module(_ROUTINES.format(module=name, dtype=dtype_name(dtype), terms=terms))
    return Routines(module.fill.address, module.multiply.address, terms)


def padded_columns(columns: int, dtype: torch.dtype) -> int:
    width = TILE_VECTORS * VECTOR_BYTES // dtype.itemsize
    return -(-columns // width) * width


@helper
def panel_share(like: Pointer, columns: int, part: int, parts: int) -> tuple[int, int, int]:
    """The columns of one part, in whole panels, and the width of a panel."""
    width = TILE_VECTORS * lane_count(like)
    count = -(-columns // width)
    return count * part // parts * width, min(count * (part + 1) // parts * width, columns), width


@helper
def fill_panel(
    panel: Pointer, b: Pointer, b_row: int, b_column: int, depth: int, columns: int
) -> None:
    """One of the strides of `b` must be 1."""
    lanes = lane_count(b)
    width = TILE_VECTORS * lanes
    if b_column == 1:
        for k in range(depth):
            for j in range(0, columns, lanes):
                store(panel, k * width + j, load_first(b, k * b_row + j, columns - j))
    else:
        for j in range(0, columns, lanes):
            for k in range(0, depth, lanes):
                target, source = advance(panel, k * width + j), advance(b, j * b_column + k)
                transpose_tile(target, width, source, b_column, columns - j, depth - k)


def tiled_by(tile: Any, packed: bool = True) -> Any:
    """A product that runs `tile` over the whole result. Panels lie `pitch` rows apart.

    Unless `packed`, `panels` is the matrix itself, and `pitch` the stride of its rows.
    """

    def multiply_panels(
        c: Pointer,
        c_row: int,
        a: Pointer,
        a_row: int,
        a_column: int,
        panels: Pointer,
        pitch: int,
        rows: int,
        depth: int,
        columns: int,
        flags: int,
    ) -> None:
        width = TILE_VECTORS * lane_count(c)
        count, tiles = -(-columns // width), -(-rows // TILE_ROWS)
        # Tiles of nearly equal height: 8 rows run faster as 4 + 4 than as 6 + 2.
        low = rows // tiles if tiles > 1 else rows
        for n in range(count):
            column = (count - 1 - n if flags & TURN else n) * width
            b = advance(panels, column * pitch if packed else column)
            row, filled, add = 0, min(width, columns - column), flags & ADD != 0
            for i in range(tiles):
                height = low + (i < rows - low * tiles)
                result, left = advance(c, row * c_row + column), advance(a, row * a_row)
                tile(result, c_row, left, a_row, a_column, b, pitch, height, depth, filled, add)
                row += height

    return helper(multiply_panels)


multiply_panels = tiled_by(multiply_tile)
