"""Products of a few rows with a matrix that is not packed, for a single step of a cell.

The routine has the signature of `panels.multiply`, with the address and strides of the
matrix, as three integers, in place of its panels.
"""

from functools import cache

import torch
from torch import Tensor

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.launch import dtype_name, helper
from rnnlab.kernels.cpu.maths import multiply_add, sum_of_lanes
from rnnlab.kernels.cpu.vector import (
    Pointer,
    advance,
    first_lane,
    lane_count,
    load,
    load_first,
    store_first,
)

_ROUTINE = """
from numba import cfunc, types
from rnnlab.kernels.cpu.matvec import combine_rows, dot_columns
from rnnlab.kernels.cpu.vector import advance, pointer_to

values, size = types.CPointer(types.{dtype}), types.int64
signature = types.void(values, size, values, size, size, types.CPointer(size), *[size] * 4)


@cfunc(signature, cache=True, error_model="numpy")
def routine(c, c_row, a, a_row, a_column, matrix, rows, depth, columns, add):
    b = pointer_to(types.{dtype}, matrix[0])
    for i in range(rows):
        if matrix[1] == 1:
            dot_columns(advance(c, i * c_row), advance(a, i * a_row), b, matrix[2], depth, columns)
        else:
            combine_rows(advance(c, i * c_row), advance(a, i * a_row), b, matrix[1], depth, columns)
"""


@cache
def matvec_routine(dtype: torch.dtype) -> int:
    return load_module(_ROUTINE.format(dtype=dtype_name(dtype))).routine.address


def describe_matrix(b: Tensor) -> Tensor | None:
    """What the routine takes for `b`, or None if neither its rows nor its columns are dense."""
    return torch.tensor([b.data_ptr(), *b.stride()], device="cpu") if 1 in b.stride() else None


@helper
def dot_columns(
    c: Pointer, a: Pointer, b: Pointer, b_column: int, depth: int, columns: int
) -> None:
    lanes = lane_count(a)
    whole = (depth - 1) // lanes * lanes
    last = load_first(a, whole, depth - whole)
    for j in range(columns):
        column = advance(b, j * b_column)
        total = last * load_first(column, whole, depth - whole)
        for k in range(0, whole, lanes):
            total = multiply_add(load(a, k), load(column, k), total)
        c[j] = first_lane(sum_of_lanes(total))


@helper
def combine_rows(c: Pointer, a: Pointer, b: Pointer, b_row: int, depth: int, columns: int) -> None:
    for j in range(0, columns, lane_count(a)):
        total = a[0] * load_first(b, j, columns - j)
        for k in range(1, depth):
            total = multiply_add(a[k], load_first(b, k * b_row + j, columns - j), total)
        store_first(c, j, total, columns - j)
