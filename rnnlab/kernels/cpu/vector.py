"""A SIMD vector type for Numba code, with loads and stores through raw pointers.

Code written on it is vectorised by construction, on any processor. Numba's own loop vectoriser
gives up on bodies that touch many buffers, reduce, or call `tanh`.
"""

import inspect
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from rnnlab.kernels.cpu.lanes import Lanes, splat, vector_of
from rnnlab.kernels.cpu.machine import VECTOR_BYTES

Pointer = Any
"""What a kernel gets for a tensor."""


class Vector(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector_of(manager.lookup(vector.dtype).get_value_type()))


def _result_type(*operands: types.Type) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    known = all(isinstance(operand, Vector | types.Number) for operand in operands)
    return vectors.pop() if known and len(vectors) == 1 else None


def _generate(
    function: Callable[..., Lanes], context: Any, builder: Any, sig: Any, args: Any
) -> Any:
    result = sig.return_type
    operands = []
    for kind, value in zip(sig.args, args, strict=True):
        if kind != result:
            number = context.cast(builder, value, kind, result.dtype)
            value = splat(builder, number, context.get_value_type(result).count)
        operands.append(Lanes(builder, value))
    return function(*operands).value


def _define(name: Any, arity: int, function: Callable[..., Lanes]) -> None:
    typers = (
        lambda a: _result_type(a),
        lambda a, b: _result_type(a, b),
        lambda a, b, c: _result_type(a, b, c),
    )
    type_callable(name)(lambda context: typers[arity - 1])
    for first_vector in range(arity):
        rest = [types.Any] * (arity - first_vector - 1)
        lower_builtin(name, *[types.Number] * first_vector, Vector, *rest)(
            partial(_generate, function)
        )


def vector_function(function: Callable[..., Lanes]) -> Callable[..., Any]:
    """Lets Numba code call a function of `Lanes` on vectors and numbers."""
    _define(function, len(inspect.signature(function).parameters), function)
    return function


for _operator in (operator.add, operator.sub, operator.mul, operator.truediv):
    _define(_operator, 2, _operator)
_define(operator.neg, 1, operator.neg)
for _symbol, _relation in (
    ("<", operator.lt),
    ("<=", operator.le),
    (">", operator.gt),
    (">=", operator.ge),
    ("==", operator.eq),
    ("!=", operator.ne),
):
    _define(_relation, 2, partial(lambda symbol, a, b: a.compare(symbol, b), _symbol))


@intrinsic
def lane_count(typing: Any, pointer: Any) -> Any:
    """How many of the values behind `pointer` fill a vector."""
    count = VECTOR_BYTES * 8 // pointer.dtype.bitwidth
    return types.int64(pointer), lambda context, *_: context.get_constant(types.int64, count)


@intrinsic
def pointer_to(typing: Any, dtype: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(sig.return_type))

    return types.CPointer(dtype.instance_type)(dtype, types.int64), generate


@intrinsic
def pointer_like(typing: Any, pointer: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], args[0].type)

    return pointer(pointer, types.int64), generate


@intrinsic
def address_of(typing: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], context.get_value_type(types.int64))

    return types.int64(pointer), generate


@intrinsic
def advance(typing: Any, pointer: Any, count: Any) -> Any:
    """`pointer`, moved on by `count` values."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def broadcast(typing: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return splat(builder, args[0], vector_of(args[0].type).count)

    return Vector(number)(number), generate


@intrinsic
def first_lane(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.extract_element(args[0], cgutils.int32_t(0))

    return vector.dtype(vector), generate


def _generate_load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    pointer, index, *count = args
    return Lanes.load(builder, builder.gep(pointer, [index]), *count).value


def _generate_store(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    pointer, index, vector, *count = args
    Lanes(builder, vector).store(builder.gep(pointer, [index]), *count)
    return context.get_dummy_value()


@intrinsic
def load(typing: Any, pointer: Any, index: Any) -> Any:
    return Vector(pointer.dtype)(pointer, types.int64), _generate_load


@intrinsic
def load_first(typing: Any, pointer: Any, index: Any, count: Any) -> Any:
    """Reads at most `count` values; any other lanes are zero."""
    return Vector(pointer.dtype)(pointer, types.int64, types.int64), _generate_load


@intrinsic
def store(typing: Any, pointer: Any, index: Any, vector: Any) -> Any:
    return types.void(pointer, types.int64, Vector(pointer.dtype)), _generate_store


@intrinsic
def store_first(typing: Any, pointer: Any, index: Any, vector: Any, count: Any) -> Any:
    """Writes at most `count` values."""
    return types.void(pointer, types.int64, Vector(pointer.dtype), types.int64), _generate_store


@intrinsic
def keep_first(typing: Any, vector: Any, count: Any, otherwise: Any) -> Any:
    """The first `count` lanes of `vector`, and the rest of `otherwise`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        lanes = Lanes(builder, args[0])
        return lanes.select(lanes.first(args[1]), lanes, args[2]).value

    return vector(vector, types.int64, vector), generate
