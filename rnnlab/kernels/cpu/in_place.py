"""The routines of `panels` for products with so few rows that packing would cost more than they do.

A panel is only three integers: the address of its first column, and the matrix's strides.
"""

import sys
from functools import cache

import torch
from torch import Tensor

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.lanes import Lanes
from rnnlab.kernels.cpu.launch import dtype_name
from rnnlab.kernels.cpu.panels import Routines, tiled_by
from rnnlab.kernels.cpu.tile import tile_intrinsic

_ROUTINES = """
from numba import cfunc, types
from rnnlab.kernels.cpu.dots import DOT_ROWS, multiply_dots
from rnnlab.kernels.cpu.in_place import multiply_by_rows
from rnnlab.kernels.cpu.panels import ADD, panel_share
from rnnlab.kernels.cpu.vector import address_of, advance, pointer_to

values, size = types.CPointer(types.{dtype}), types.int64
words, options = types.CPointer(size), dict(cache=True, error_model="numpy")


@cfunc(types.void(values, values, *[size] * 6), **options)
def fill(panels, b, b_row, b_column, depth, columns, part, parts):
    first, last, width = panel_share(b, columns, part, parts)
    for j in range(first, last, width):
        matrix = pointer_to(types.int64, address_of(advance(panels, j)))
        matrix[0], matrix[1], matrix[2] = address_of(advance(b, j * b_column)), b_row, b_column


@cfunc(types.void(values, size, values, size, size, words, *[size] * 4), **options)
def multiply(c, c_row, a, a_row, a_column, matrix, rows, depth, columns, flags):
    b = pointer_to(types.{dtype}, matrix[0])
    if matrix[2] == 1:
        multiply_by_rows(c, c_row, a, a_row, a_column, b, matrix[1], rows, depth, columns, flags)
        return
    for i in range(0, rows, DOT_ROWS):
        result, left, high = advance(c, i * c_row), advance(a, i * a_row), min(DOT_ROWS, rows - i)
        multiply_dots(result, c_row, left, a_row, b, matrix[2], high, depth, columns, flags & ADD)
"""


@cache
def routines_in_place(dtype: torch.dtype) -> Routines:
    """Where the columns of `b` are dense, and not its rows, the rows of `a` must be."""
    module = load_module(_ROUTINES.format(dtype=dtype_name(dtype)))
    return Routines(module.fill.address, module.multiply.address, terms=sys.maxsize)


def describe_matrix(b: Tensor) -> Tensor | None:
    """Its first panel, or None if neither the rows nor the columns of `b` are dense."""
    return torch.tensor([b.data_ptr(), *b.stride()], device="cpu") if 1 in b.stride() else None


multiply_by_rows = tiled_by(tile_intrinsic(Lanes.times_plus, packed=False), packed=False)
