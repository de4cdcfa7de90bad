"""The vector functions and matrix products, against PyTorch in float64."""

import math
from itertools import product

import pytest
import torch

from rnnlab.kernels.cpu.in_place import describe_matrix, routines_in_place
from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.machine import HAS_BFLOAT16_PAIRS
from rnnlab.kernels.cpu.matmul import tiled_matmul
from rnnlab.kernels.cpu.panels import ADD

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
FUNCTIONS = ["exp", "expm1", "tanh", "sigmoid", "log", "log1p", "erf"]
SOURCE = """
from rnnlab.kernels.cpu.maths import *
from rnnlab.kernels.cpu.vector import *

def each(part, parts, x, y, n):
    for j in range(0, n, lane_count(x)):
        v = load_first(x, j, n - j)
""" + "".join(
    f"        store_first(y, {i} * n + j, {f}(v), n - j)\n" for i, f in enumerate(FUNCTIONS)
)


@DTYPES
def test_functions_are_accurate_over_the_whole_range(dtype):
    limits = torch.finfo(dtype)
    magnitudes = torch.logspace(
        math.log10(limits.tiny) - 3, math.log10(limits.max) - 0.01, 5001, dtype=torch.float64
    )
    magnitudes = torch.cat(
        [magnitudes, torch.linspace(0, 110, 20001), torch.linspace(690, 750, 500)]
    )
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([math.inf, -math.inf, math.nan, -1])])
    x = x.to(dtype)
    y = x.new_full((len(FUNCTIONS) + 1, len(x)), 7)
    Kernel(SOURCE, "each")(x, y, len(x))
    assert (y[-1] == 7).all(), "a partial vector was stored whole"
    for name, actual in zip(FUNCTIONS, y, strict=False):
        expected = getattr(torch, name)(x.double()).to(dtype)
        close = torch.isclose(actual, expected, 4 * limits.eps, limits.tiny, equal_nan=True)
        assert close.all(), (name, x[~close], actual[~close], expected[~close])


@DTYPES
def test_products_of_any_shape_and_layout(dtype, threads):
    threads(2)
    shapes = [(1, 1, 1), (5, 3, 17), (13, 257, 65), (101, 300, 533), (533, 300, 101)]
    for rows, depth, columns in shapes + [(r, 4, c) for r in range(1, 8) for c in (16, 32, 48, 64)]:
        for a_turned, b_turned in [(False, False), (False, True), (True, False), (True, True)]:
            a, b = torch.randn(rows, depth, dtype=dtype), torch.randn(depth, columns, dtype=dtype)
            a = a.t().contiguous().t() if a_turned else a
            b = b.t().contiguous().t() if b_turned else b
            error = (tiled_matmul(a, b) - a.double() @ b.double()).abs().max()
            assert error <= 4 * torch.finfo(dtype).eps * depth


MULTIPLY = """
from rnnlab.kernels.cpu.launch import call_routine

def run(part, parts, multiply, c, c_row, a, matrix, rows, depth, columns, flags):
    call_routine(multiply, c, c_row, a, depth + 1, 1, matrix, rows, depth, columns, flags)
"""


@DTYPES
def test_products_in_place_touch_nothing_around_their_matrices(dtype):
    def framed(rows, columns):
        whole = torch.full((rows + 1, columns + 1), math.nan, dtype=dtype)
        return whole, whole[:-1, :-1].normal_()

    kernel, multiply = Kernel(MULTIPLY, "run"), routines_in_place(dtype).multiply
    shapes = product([1, 2, 3, 4, 5, 6, 13], [1, 16, 37], [1, 3, 4, 18, 70])
    for (rows, depth, columns), turned, add in product(shapes, [False, True], [0, ADD]):
        (_, a), (whole, c) = framed(rows, depth), framed(rows, columns)
        b = framed(columns, depth)[1].t() if turned else framed(depth, columns)[1]
        expected = a.double() @ b.double() + c * bool(add)
        kernel(multiply, c, columns + 1, a, describe_matrix(b), rows, depth, columns, add)
        assert (c - expected).abs().max() <= 8 * torch.finfo(dtype).eps * depth
        assert whole.isnan().sum() == rows + columns + 1


@pytest.mark.skipif(not HAS_BFLOAT16_PAIRS, reason="needs AVX-512's bfloat16 instructions")
def test_bfloat16_products_round_their_operands_and_nothing_else(threads):
    threads(2)
    for rows, depth, columns in [(1, 1, 1), (5, 3, 17), (67, 33, 65), (101, 1031, 533)]:
        for a_turned, b_turned in [(False, False), (False, True), (True, False), (True, True)]:
            a, b = torch.randn(rows, depth), torch.randn(depth, columns)
            a = a.t().contiguous().t() if a_turned else a
            b = b.t().contiguous().t() if b_turned else b
            expected = a.bfloat16().double() @ b.bfloat16().double()
            error = (tiled_matmul(a, b, torch.bfloat16) - expected).abs().max()
            assert error <= 4 * torch.finfo(torch.float32).eps * depth
