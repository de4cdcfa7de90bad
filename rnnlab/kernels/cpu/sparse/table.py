"""Reading and writing a table's rows as vectors, in whichever precision they are stored.

Numba has no 16-bit floats on the CPU, so `stored` shows bfloat16 as int16 and float16 as uint16.
"""

import platform
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from rnnlab.kernels.cpu.lanes import INT32, Lanes, call, splat, vector_of
from rnnlab.kernels.cpu.machine import CPU_FEATURES, VECTOR_BYTES
from rnnlab.kernels.cpu.vector import Vector

Pointer = Any

_DISGUISES = {torch.bfloat16: torch.int16, torch.float16: torch.uint16}
_INT16 = ir.IntType(16)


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


def _vector_type(pointer: Any) -> Vector:
    return Vector(pointer.dtype if isinstance(pointer.dtype, types.Float) else types.float32)


def _widen(builder: Any, bits: Any, dtype: types.Integer) -> Any:
    count, floats = bits.type.count, vector_of(ir.FloatType())
    if dtype == types.uint16:
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), count)), floats)
    words = ir.VectorType(INT32, count)
    return builder.bitcast(builder.shl(builder.zext(bits, words), words([16] * count)), floats)


def _narrow(builder: Any, floats: Any, dtype: types.Integer) -> Any:
    """Rounds to the nearest, and ties to even."""
    count = floats.type.count
    bits, words = ir.VectorType(_INT16, count), ir.VectorType(INT32, count)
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
    """At most `count` values, then zeros; or, if `count` is None, one value in every lane.

    The second form is for tables one value wide, where a masked load would span two cache lines.
    """

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = builder.gep(args[0], [args[1]])
        zero = Lanes(builder, ir.Constant(context.get_value_type(sig.return_type), None))
        is_float = isinstance(pointer.dtype, types.Float)
        if count == types.none:
            value = splat(builder, builder.load(address), zero.count)
        elif is_float:
            value = Lanes.load(builder, address, args[2]).value
        else:
            bits = ir.VectorType(_INT16, zero.count)
            source = builder.bitcast(address, bits.as_pointer())
            operands = source, INT32(2), zero.first(args[2]), bits(None)
            value = call(builder, f"llvm.masked.load.v{zero.count}i16.p0", bits, *operands)
        return value if is_float else _widen(builder, value, pointer.dtype)

    return _vector_type(pointer)(pointer, types.int64, count), generate


@intrinsic
def write(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    """Stores at most `count` values; or, if `count` is None, the first."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address, lanes = builder.gep(args[0], [args[1]]), Lanes(builder, args[2])
        is_float = isinstance(pointer.dtype, types.Float)
        value = lanes.value if is_float else _narrow(builder, lanes.value, pointer.dtype)
        if count == types.none:
            builder.store(builder.extract_element(value, INT32(0)), address)
        elif is_float:
            lanes.store(address, args[3])
        else:
            target = builder.bitcast(address, value.type.as_pointer())
            operands = value, target, INT32(2), lanes.first(args[3])
            call(builder, f"llvm.masked.store.v{lanes.count}i16.p0", ir.VoidType(), *operands)
        return context.get_dummy_value()

    return types.void(pointer, types.int64, _vector_type(pointer), count), generate


@intrinsic
def prefetch(typing: Any, pointer: Any, index: Any) -> Any:
    """Starts to fetch a cache line. Any address is safe."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))
        return context.get_dummy_value()

    return types.void(pointer, types.int64), generate


@intrinsic
def raise_to(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    """`pointer[index] = max(pointer[index], value)`, atomically."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.atomic_rmw("fmax", builder.gep(args[0], [args[1]]), args[2], "monotonic")
        return context.get_dummy_value()

    return types.void(pointer, types.int64, pointer.dtype), generate


@intrinsic
def zeros(typing: Any, pointer: Any) -> Any:
    """Zeros, in the kind of vector that `read` gives for `pointer`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(sig.return_type), None)

    return _vector_type(pointer)(pointer), generate


@intrinsic
def lanes_of(typing: Any, pointer: Any) -> Any:
    """How many values fill the vector that `read` gives for `pointer`."""
    count = VECTOR_BYTES * 8 // _vector_type(pointer).dtype.bitwidth
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, count)
