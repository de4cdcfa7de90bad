"""The innermost loop of a matrix product: one tile of the result, held in registers."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu.lanes import INT64, Lanes, vector_of
from rnnlab.kernels.cpu.machine import VECTOR_REGISTERS

# The sums take three quarters of the registers, which leaves room for a row of the right operand.
TILE_ROWS = 6
TILE_VECTORS = VECTOR_REGISTERS // 8


@intrinsic
def multiply_tile(
    typing: Any,
    c: Any,
    c_row: Any,
    a: Any,
    a_row: Any,
    a_column: Any,
    panel: Any,
    rows: Any,
    depth: Any,
    columns: Any,
    add: Any,
) -> Any:
    """`c[:rows, :columns]` becomes, or with `add` gains, `a[:rows, :depth] @ panel`.

    `panel` is `[depth, TILE_VECTORS]` vectors; `c_row`, `a_row` and `a_column` are strides.
    """

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lanes = INT64(vector_of(args[0].type.pointee).count)
        vectors = builder.udiv(builder.add(args[8], builder.sub(lanes, INT64(1))), lanes)
        done = builder.append_basic_block("done")
        shapes = builder.switch(builder.add(builder.shl(args[6], INT64(3)), vectors), done)
        for height, width in product(range(1, TILE_ROWS + 1), range(1, TILE_VECTORS + 1)):
            block = builder.append_basic_block(f"tile_{height}x{width}")
            shapes.add_case(INT64((height << 3) + width), block)
            builder.position_at_end(block)
            _generate_tile(builder, height, width, *args)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    size = types.int64
    return types.void(c, size, a, size, size, panel, size, size, size, types.boolean), generate


def _generate_tile(builder: ir.IRBuilder, height: int, width: int, *args: ir.Value) -> None:
    c, c_row, a, a_row, a_column, panel, _, depth, columns, add = args
    zero = Lanes(builder, ir.Constant(vector_of(c.type.pointee), None))

    def at(base: ir.Value, index: ir.Value, stride: ir.Value, offset: int = 0) -> ir.Value:
        return builder.gep(base, [builder.add(builder.mul(index, stride), INT64(offset))])

    cells = list(product(range(height), range(width)))
    sums = {cell: cgutils.alloca_once_value(builder, zero.value) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        pitch = INT64(TILE_VECTORS * zero.count)
        right = [
            Lanes.load(builder, at(panel, loop.index, pitch, j * zero.count)) for j in range(width)
        ]
        column = at(a, loop.index, a_column)
        for i in range(height):
            left = zero.like(builder.load(at(column, INT64(i), a_row)))
            for j in range(width):
                total = left.times_plus(right[j], builder.load(sums[i, j]))
                builder.store(total.value, sums[i, j])

    remaining = builder.sub(columns, INT64((width - 1) * zero.count))
    for accumulate in (True, False):
        with builder.if_then(add if accumulate else builder.not_(add)):
            for i, j in cells:
                address = at(c, INT64(i), c_row, j * zero.count)
                count = remaining if j == width - 1 else None
                total = zero.like(builder.load(sums[i, j]))
                if accumulate:
                    total = total + Lanes.load(builder, address, count)
                total.store(address, count)
