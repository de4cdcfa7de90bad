"""Products of float32 matrices whose operands are rounded to bfloat16; sums stay in float32.

AVX-512 multiplies and adds two such terms in the time of one. Two neighbours along the depth are
paired into one 32-bit value, so packing and tiling treat them as a float32 of half the depth.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu import panels
from rnnlab.kernels.cpu.lanes import INT32, Lanes, call
from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.tile import TILE_VECTORS, tile_intrinsic
from rnnlab.kernels.cpu.vector import Pointer, advance, load_first, store, vector_function

_LANES = 16
# An operand is rounded a piece at a time, into memory on the stack.
_PIECE_ROWS, _PIECE_DEPTH = TILE_VECTORS * _LANES, 512
_LEFT_ROWS = 48

# The intrinsics have their signatures of LLVM 15, which later versions still read.
_HALVES, _WORDS = ir.VectorType(ir.IntType(16), 2 * _LANES), ir.VectorType(INT32, _LANES)


def _rounded(first: Lanes, second: Lanes) -> ir.Value:
    name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    return call(first.builder, name, _HALVES, second.value, first.value)


@vector_function
def _pair_neighbours(first: Lanes, second: Lanes) -> Lanes:
    return first.like(first.builder.bitcast(_rounded(first, second), first.value.type))


@vector_function
def _pair_lanes(first: Lanes, second: Lanes) -> Lanes:
    halves = _rounded(first, second)
    order = ir.VectorType(INT32, 2 * _LANES)([i // 2 + i % 2 * _LANES for i in range(2 * _LANES)])
    pairs = first.builder.shuffle_vector(halves, halves, order)
    return first.like(first.builder.bitcast(pairs, first.value.type))


def _times_plus(left: Lanes, right: Lanes, total: Lanes) -> Lanes:
    pairs = (total.builder.bitcast(lanes.value, _WORDS) for lanes in (left, right))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return total.like(call(total.builder, name, total.value.type, total.value, *pairs))


@intrinsic
def _new_piece(typing: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.FloatType(), _PIECE_ROWS * _PIECE_DEPTH // 2)
        memory.align = 64
        return memory

    return types.CPointer(types.float32)(), generate


@helper
def _pair(
    piece: Pointer, source: Pointer, row: int, column: int, rows: int, depth: int
) -> tuple[int, int]:
    """Pairs `source[rows, depth]`, one of whose strides is 1. Returns the strides of the pairs."""
    if column == 1:
        pitch = -(-depth // (2 * _LANES)) * _LANES
        for i in range(rows):
            for k in range(0, depth, 2 * _LANES):
                first = load_first(source, i * row + k, depth - k)
                second = load_first(source, i * row + k + _LANES, depth - k - _LANES)
                store(piece, i * pitch + k // 2, _pair_neighbours(first, second))
        return pitch, 1
    for k in range(0, depth, 2):
        for i in range(0, rows, _LANES):
            first = load_first(source, k * column + i, rows - i)
            second = load_first(source, (k + 1) * column + i, rows - i if k + 1 < depth else 0)
            store(piece, k // 2 * _PIECE_ROWS + i, _pair_lanes(first, second))
    return 1, _PIECE_ROWS


@helper
def fill_panel(
    panel: Pointer, b: Pointer, b_row: int, b_column: int, depth: int, columns: int
) -> None:
    piece = _new_piece()
    for k in range(0, depth, _PIECE_DEPTH):
        deep = min(_PIECE_DEPTH, depth - k)
        column, row = _pair(piece, advance(b, k * b_row), b_column, b_row, columns, deep)
        target = advance(panel, k // 2 * _PIECE_ROWS)
        panels.fill_panel(target, piece, row, column, -(-deep // 2), columns)


_multiply_pairs = panels.tiled_by(tile_intrinsic(_times_plus))


@helper
def multiply_panels(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_column: int,
    packed: Pointer,
    pitch: int,
    rows: int,
    depth: int,
    columns: int,
    flags: int,
) -> None:
    piece = _new_piece()
    for k in range(0, depth, _PIECE_DEPTH):
        deep, b = min(_PIECE_DEPTH, depth - k), advance(packed, k // 2 * _PIECE_ROWS)
        pairs, how = -(-deep // 2), flags | panels.ADD if k else flags
        for i in range(0, rows, _LEFT_ROWS):
            high, result = min(_LEFT_ROWS, rows - i), advance(c, i * c_row)
            source = advance(a, i * a_row + k * a_column)
            row, column = _pair(piece, source, a_row, a_column, high, deep)
            _multiply_pairs(result, c_row, piece, row, column, b, pitch, high, pairs, columns, how)
