"""The innermost loops of a matrix product and of packing: one tile, held in registers."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu.lanes import INT32, INT64, Lanes, fetch, vector_of
from rnnlab.kernels.cpu.machine import CACHE_LINE, VECTOR_BYTES, VECTOR_REGISTERS

# The sums take three quarters of the registers, which leaves room for a row of the right operand.
TILE_ROWS = 6
TILE_VECTORS = VECTOR_REGISTERS // 8
_SUMS_IN_FLIGHT = 8 if VECTOR_BYTES == 64 else 12
# With AVX-512, fetching this many bytes ahead gains 10 to 20% where the weight is not in the L1
# cache. With AVX2 it loses as much.
_AHEAD = 4096 if VECTOR_BYTES == 64 else 0


def tile_intrinsic(times_plus: Callable[[Lanes, Lanes, Lanes], Lanes], packed: bool = True) -> Any:
    """`c[:rows, :columns]` becomes, or with `add` gains, `a[:rows, :depth] @ panel`.

    `c_row`, `a_row` and `a_column` are strides. If `packed`, `panel` is `[depth, TILE_VECTORS]`
    vectors; otherwise its rows lie `pitch` apart, and end with the columns.
    """

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lanes = INT64(vector_of(args[0].type.pointee).count)
        vectors = builder.udiv(builder.add(args[9], builder.sub(lanes, INT64(1))), lanes)
        done = builder.append_basic_block("done")
        shapes = builder.switch(builder.add(builder.shl(args[7], INT64(3)), vectors), done)
        for height, width in product(range(1, TILE_ROWS + 1), range(1, TILE_VECTORS + 1)):
            block = builder.append_basic_block(f"tile_{height}x{width}")
            shapes.add_case(INT64((height << 3) + width), block)
            builder.position_at_end(block)
            _generate_tile(builder, times_plus, packed, height, width, *args)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    def multiply_tile(
        typing: Any,
        c: Any,
        c_row: Any,
        a: Any,
        a_row: Any,
        a_column: Any,
        panel: Any,
        pitch: Any,
        rows: Any,
        depth: Any,
        columns: Any,
        add: Any,
    ) -> Any:
        size = types.int64
        return types.void(c, size, a, size, size, panel, *[size] * 4, types.boolean), generate

    return intrinsic(multiply_tile)


multiply_tile = tile_intrinsic(Lanes.times_plus)


def _generate_tile(
    builder: ir.IRBuilder, times_plus: Any, packed: bool, height: int, width: int, *args: ir.Value
) -> None:
    c, c_row, a, a_row, a_column, panel, pitch, _, depth, columns, add = args
    zero = Lanes(builder, ir.Constant(vector_of(c.type.pointee), None))

    def at(base: ir.Value, index: ir.Value, stride: ir.Value, offset: int = 0) -> ir.Value:
        return builder.gep(base, [builder.add(builder.mul(index, stride), INT64(offset))])

    cells = list(product(range(height), range(width)))
    # A low tile has too few sums to hide the latency of an addition, so each is kept in parts.
    ways = min(4, max(1, _SUMS_IN_FLIGHT // len(cells)))
    sums = [{c: cgutils.alloca_once_value(builder, zero.value) for c in cells} for _ in range(ways)]
    pitch = INT64(TILE_VECTORS * zero.count) if packed else pitch
    counts = [None] * (width - 1) + [builder.sub(columns, INT64((width - 1) * zero.count))]
    fetched = width * zero.count if packed and _AHEAD else 0

    def add_terms(k: ir.Value, totals: dict[tuple[int, int], ir.Value]) -> None:
        right = [
            Lanes.load(builder, at(panel, k, pitch, j * zero.count), None if packed else counts[j])
            for j in range(width)
        ]
        for column in range(0, fetched, CACHE_LINE * 8 // zero.bits):
            fetch(builder, at(panel, k, pitch, _AHEAD * 8 // zero.bits + column))
        for i in range(height):
            left = zero.like(builder.load(at(at(a, k, a_column), INT64(i), a_row)))
            for j in range(width):
                total = times_plus(left, right[j], zero.like(builder.load(totals[i, j])))
                builder.store(total.value, totals[i, j])

    whole = builder.sub(depth, builder.urem(depth, INT64(ways)))
    with cgutils.for_range_slice(builder, INT64(0), whole, INT64(ways)) as (k, _):
        for way in range(ways):
            add_terms(builder.add(k, INT64(way)), sums[way])
    if ways > 1:
        with cgutils.for_range_slice(builder, whole, depth, INT64(1)) as (k, _):
            add_terms(k, sums[0])

    for accumulate in (True, False):
        with builder.if_then(add if accumulate else builder.not_(add)):
            for i, j in cells:
                address = at(c, INT64(i), c_row, j * zero.count)
                total = reduce(operator.add, (zero.like(builder.load(way[i, j])) for way in sums))
                if accumulate:
                    total = total + Lanes.load(builder, address, counts[j])
                total.store(address, counts[j])


@intrinsic
def transpose_tile(
    typing: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
) -> Any:
    """Turns `source[:rows, :columns]`, at most a vector each way, into rows of whole vectors."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        target, target_row, source, source_row, rows, columns = args
        count = vector_of(source.type.pointee).count

        def row(base: ir.Value, stride: ir.Value, i: int, limit: ir.Value) -> ir.Value:
            last = builder.sub(limit, INT64(1))
            index = builder.select(builder.icmp_signed("<", INT64(i), last), INT64(i), last)
            return builder.gep(base, [builder.mul(index, stride)])

        lines = [
            Lanes.load(builder, row(source, source_row, i, rows), columns).value
            for i in range(count)
        ]
        half = count // 2
        zips = [[at + i // 2 + i % 2 * count for i in range(count)] for at in (0, half)]
        for _ in range(count.bit_length() - 1):
            lines = [
                builder.shuffle_vector(a, b, ir.VectorType(INT32, count)(order))
                for a, b in zip(lines[:half], lines[half:], strict=True)
                for order in zips
            ]
        for i in reversed(range(count)):  # Lines past the end land on the last, which comes later.
            Lanes(builder, lines[i]).store(row(target, target_row, i, columns))
        return context.get_dummy_value()

    size = types.int64
    return types.void(target, size, source, size, size, size), generate
