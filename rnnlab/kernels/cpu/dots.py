"""A few rows of a product whose operands are both dense along the depth: vectors run that way."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu.lanes import INT32, INT64, Lanes, vector_of
from rnnlab.kernels.cpu.machine import VECTOR_REGISTERS

DOT_ROWS, _DOT_COLUMNS = VECTOR_REGISTERS // 6, 4


@intrinsic
def multiply_dots(
    typing: Any,
    c: Any,
    c_row: Any,
    a: Any,
    a_row: Any,
    b: Any,
    b_column: Any,
    rows: Any,
    depth: Any,
    columns: Any,
    add: Any,
) -> Any:
    """`c[:rows, :columns]` becomes, or with `add` gains, `a[:rows, :depth] @ b`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        width, columns = min(_DOT_COLUMNS, vector_of(args[0].type.pointee).count), args[8]
        whole = builder.sub(columns, builder.urem(columns, INT64(width)))
        done = builder.append_basic_block("done")
        heights = builder.switch(args[6], done)
        for height in range(1, DOT_ROWS + 1):
            heights.add_case(INT64(height), block := builder.append_basic_block(f"dots_{height}"))
            builder.position_at_end(block)
            for start, end, wide in (INT64(0), whole, width), (whole, columns, 1):
                with cgutils.for_range_slice(builder, start, end, INT64(wide)) as (column, _):
                    _generate_tile(builder, height, wide, column, *args)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    size = types.int64
    return types.void(c, size, a, size, b, size, size, size, size, types.boolean), generate


def _generate_tile(builder: ir.IRBuilder, height: int, width: int, *args: ir.Value) -> None:
    column, c, c_row, a, a_row, b, b_column, _, depth, _, add = args
    zero = Lanes(builder, ir.Constant(vector_of(c.type.pointee), None))

    def line(base: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
        return builder.gep(base, [builder.mul(index, stride)])

    lefts = [line(a, INT64(i), a_row) for i in range(height)]
    rights = [line(b, builder.add(column, INT64(j)), b_column) for j in range(width)]
    cells = list(product(range(height), range(width)))
    sums = {cell: cgutils.alloca_once_value(builder, zero.value) for cell in cells}

    def add_terms(k: ir.Value, count: ir.Value = None) -> None:
        left, right = (
            [Lanes.load(builder, builder.gep(start, [k]), count) for start in starts]
            for starts in (lefts, rights)
        )
        for i, j in cells:
            builder.store(left[i].times_plus(right[j], builder.load(sums[i, j])).value, sums[i, j])

    rest = builder.urem(depth, INT64(zero.count))
    whole = builder.sub(depth, rest)
    with cgutils.for_range_slice(builder, INT64(0), whole, INT64(zero.count)) as (k, _):
        add_terms(k)
    with builder.if_then(builder.icmp_signed("!=", rest, INT64(0))):
        add_terms(whole, rest)

    totals = [
        _totals(builder, [builder.load(sums[i, j]) for j in range(width)]) for i in range(height)
    ]
    for accumulate in (True, False):
        with builder.if_then(add if accumulate else builder.not_(add)):
            for i, total in enumerate(totals):
                address = builder.gep(line(c, INT64(i), c_row), [column])
                address = builder.bitcast(address, total.type.as_pointer())
                if accumulate:
                    total = builder.fadd(total, builder.load(address, align=1))
                builder.store(total, address, align=1)


def _totals(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """A short vector with the sum of each one's lanes. Every round adds neighbours."""

    def merged(a: ir.Value, b: ir.Value, count: int) -> ir.Value:
        orders = (ir.VectorType(INT32, count)(list(range(at, 2 * count, 2))) for at in (0, 1))
        return builder.fadd(*(builder.shuffle_vector(a, b, order) for order in orders))

    width = len(vectors)
    while len(vectors) > 1:
        vectors = [
            merged(a, b, a.type.count) for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    (total,) = vectors
    while total.type.count > width:
        total = merged(total, total, total.type.count // 2)
    return total
