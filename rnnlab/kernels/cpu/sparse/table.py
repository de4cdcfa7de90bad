"""Reading and writing a table's rows as vectors, in whichever precision they are stored.

A `count` is a number, for a masked access of at most one register; or `Columns(n)`, for exactly
`n` values in as many registers as they take. Numba has no 16-bit floats on the CPU, so `stored`
shows bfloat16 as int16 and float16 as uint16.
"""

import platform
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from torch import Tensor

from rnnlab.kernels.cpu.lanes import INT32, Lanes, call, fetch
from rnnlab.kernels.cpu.machine import CACHE_LINE, CPU_FEATURES, VECTOR_BYTES
from rnnlab.kernels.cpu.vector import Vector

_DISGUISES = {torch.bfloat16: torch.int16, torch.float16: torch.uint16}


def stored(table: Tensor) -> Tensor:
    disguise = _DISGUISES.get(table.dtype)
    if disguise is None:
        return table
    # LLVM would call a routine for the conversion that Numba does not link.
    if (
        table.dtype == torch.float16
        and platform.machine() == "x86_64"
        and "+f16c" not in CPU_FEATURES
    ):
        raise TypeError("This processor cannot convert float16; use bfloat16 or float32 tables")
    return table.view(disguise)


class Columns(types.Type):
    """A number of values that is known at compile time."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Columns({count})")


# For tables one value wide, where a masked access would span two cache lines.
ONE = Columns(1)


class _Block(Vector):
    def __init__(self, dtype: types.Float, count: int) -> None:
        super().__init__(dtype)
        self.count, self.name = count, f"Block({dtype}, {count})"


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: _Block) -> None:
        element = manager.lookup(block.dtype).get_value_type()
        # Between iterations LLVM keeps a vector of any other length as scalars: 4 times slower.
        power_of_two = 1 << (block.count - 1).bit_length()
        super().__init__(manager, block, ir.VectorType(element, power_of_two))


def _vector_type(pointer: Any, count: Any = None) -> Vector:
    dtype = pointer.dtype if isinstance(pointer.dtype, types.Float) else types.float32
    exact = isinstance(count, types.TypeRef)
    return _Block(dtype, count.instance_type.count) if exact else Vector(dtype)


def _widen(builder: Any, bits: Any, dtype: types.Integer) -> Any:
    count = bits.type.count
    floats, words = ir.VectorType(ir.FloatType(), count), ir.VectorType(INT32, count)
    if dtype == types.uint16:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), count)), floats)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words([16] * count)), floats)


def _narrow(builder: Any, floats: Any, dtype: types.Integer) -> Any:
    """Rounds to the nearest, and ties to even."""
    count = floats.type.count
    bits, words = ir.VectorType(ir.IntType(16), count), ir.VectorType(INT32, count)
    if dtype == types.uint16:
        return builder.bitcast(builder.fptrunc(floats, ir.VectorType(ir.HalfType(), count)), bits)
    pattern, sixteen = builder.bitcast(floats, words), words([16] * count)
    odd = builder.and_(builder.lshr(pattern, sixteen), words([1] * count))
    rounded = builder.add(pattern, builder.add(odd, words([0x7FFF] * count)))
    is_nan = builder.fcmp_unordered("uno", floats, floats)
    rounded = builder.select(is_nan, words([0x7FC00000] * count), rounded)
    return builder.trunc(builder.lshr(rounded, sixteen), bits)


@intrinsic
def read(typing: Any, pointer: Any, index: Any, count: Any) -> Any:
    result, size = _vector_type(pointer, count), pointer.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        zero = Lanes(builder, ir.Constant(context.get_value_type(result), None))
        kind = ir.VectorType(args[0].type.pointee, getattr(result, "count", zero.count))
        source = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        if isinstance(result, _Block):
            value = _resize(builder, builder.load(source, align=size), zero.count)
        else:
            operands = source, INT32(size), zero.first(args[2]), kind(None)
            value = call(builder, _masked("load", kind), kind, *operands)
        return _widen(builder, value, pointer.dtype) if size == 2 else value

    return result(pointer, types.int64, count), generate


@intrinsic
def write(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    size = pointer.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        value = _narrow(builder, args[2], pointer.dtype) if size == 2 else args[2]
        address = builder.gep(args[0], [args[1]])
        if isinstance(vector, _Block):
            value = _resize(builder, value, vector.count)
            builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=size)
        else:
            target = builder.bitcast(address, value.type.as_pointer())
            operands = value, target, INT32(size), Lanes(builder, args[2]).first(args[3])
            call(builder, _masked("store", value.type), ir.VoidType(), *operands)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, _vector_type(pointer, count), count), generate


def _resize(builder: Any, vector: Any, count: int) -> Any:
    """Cut to `count` lanes, or filled up with zeros."""
    lanes = ir.VectorType(INT32, count)([min(i, vector.type.count) for i in range(count)])
    return builder.shuffle_vector(vector, vector.type(None), lanes)


def _masked(access: str, kind: ir.VectorType) -> str:
    return f"llvm.masked.{access}.v{kind.count}{kind.element.intrinsic_name}.p0"


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any, columns: Any) -> Any:
    """Starts to fetch the cache lines that hold the `Columns` at `index`. Any address is safe."""
    length = columns.instance_type.count * pointer.dtype.bitwidth // 8
    straddles = length % CACHE_LINE != 0 and CACHE_LINE % length != 0

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        start = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        for offset in [*range(0, length, CACHE_LINE)] + [length - 1] * straddles:
            fetch(builder, builder.gep(start, [INT32(offset)]))
        return context.get_dummy_value()

    return types.void(pointer, types.int64, columns), generate


@intrinsic
def raise_to(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """`pointer[index] = max(pointer[index], value)`, atomically."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.atomic_rmw("fmax", builder.gep(args[0], [args[1]]), args[2], "monotonic")
        return context.get_dummy_value()

    return types.void(pointer, types.int64, pointer.dtype), generate


@intrinsic
def zeros(typing: Any, pointer: Any, count: Any) -> Any:
    """Zeros, in the kind of vector that `read` gives."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(sig.return_type), None)

    return _vector_type(pointer, count)(pointer, count), generate


@intrinsic
def lanes_of(typing: Any, pointer: Any) -> Any:
    """The most values that a masked `read` gives."""
    count = VECTOR_BYTES * 8 // _vector_type(pointer).dtype.bitwidth
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, count)
