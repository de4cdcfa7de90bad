"""A SIMD register at the time of code generation: arithmetic on it writes LLVM instructions.

No operation is reordered or fused unless it says so, so an expression gives the same bits wherever
it is computed. A backward pass relies on that when it recomputes a value and compares it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from rnnlab.kernels.cpu.machine import VECTOR_BYTES

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, VECTOR_BYTES // (4 if element == ir.FloatType() else 8))


def splat(builder: ir.IRBuilder, scalar: ir.Value, count: int) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, count), None))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def fetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Starts to bring a cache line in. Any address is safe."""
    line = builder.bitcast(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT32(0), INT32(3), INT32(1))


def _arithmetic(instruction: str, swap: bool = False) -> Callable[["Lanes", Any], "Lanes"]:
    def method(self: "Lanes", other: Any) -> "Lanes":
        a, b = self.value, self.like(other).value
        return self.like(getattr(self.builder, instruction)(*((b, a) if swap else (a, b))))

    return method


class Lanes:
    """Floats side by side. Python numbers mix with them, and a comparison gives 1.0 or 0.0."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder = builder
        self.value = value
        self.count: int = value.type.count
        self.single: bool = value.type.element == ir.FloatType()
        self.bits = 32 if self.single else 64
        self.suffix = f"v{self.count}f{self.bits}"

    @classmethod
    def load(cls, builder: ir.IRBuilder, address: ir.Value, count: ir.Value = None) -> "Lanes":
        """The floats at `address`: a full vector, or the first `count` and then zeros."""
        zero = cls(builder, ir.Constant(vector_of(address.type.pointee), None))
        source = builder.bitcast(address, zero.value.type.as_pointer())
        if count is None:
            return zero.like(builder.load(source, align=zero.bits // 8))
        result, name = cgutils.alloca_once(builder, zero.value.type), f"load.{zero.suffix}.p0"
        for flags in zero._whole_or_masked(count):
            if flags is None:
                value = cls.load(builder, address).value
            else:
                operands = source, INT32(zero.bits // 8), flags, zero.value
                value = call(builder, f"llvm.masked.{name}", zero.value.type, *operands)
            builder.store(value, result)
        return zero.like(builder.load(result))

    def store(self, address: ir.Value, count: ir.Value = None) -> None:
        target = self.builder.bitcast(address, self.value.type.as_pointer())
        for flags in [None] if count is None else self._whole_or_masked(count):
            if flags is None:
                self.builder.store(self.value, target, align=self.bits // 8)
            else:
                operands = self.value, target, INT32(self.bits // 8), flags
                call(self.builder, f"llvm.masked.store.{self.suffix}.p0", ir.VoidType(), *operands)

    def _whole_or_masked(self, count: ir.Value) -> Iterator[ir.Value | None]:
        """Yields the flags for an access to `count` values in each branch; None for all lanes.

        Masks are free with AVX-512 alone. NEON has none, and would move every lane by itself.
        """
        if VECTOR_BYTES == 64:
            yield self.first(count)
            return
        is_whole = self.builder.icmp_signed(">=", count, count.type(self.count))
        with self.builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                yield None
            with partial:
                yield self.first(count)

    def first(self, count: ir.Value) -> ir.Value:
        """Flags that are set in the first `count` lanes."""
        positions = ir.Constant(ir.VectorType(INT32, self.count), list(range(self.count)))
        limit = splat(self.builder, self.builder.trunc(count, INT32), self.count)
        return self.builder.icmp_signed("<", positions, limit)

    def like(self, value: Any) -> "Lanes":
        """`value` (lanes, an LLVM vector or scalar, or a Python number) as lanes of this type."""
        if isinstance(value, Lanes):
            return value
        if isinstance(value, int | float):
            value = ir.Constant(self.value.type, [float(value)] * self.count)
        elif not isinstance(value.type, ir.VectorType):
            value = splat(self.builder, value, self.count)
        return Lanes(self.builder, value)

    __add__ = _arithmetic("fadd")
    __radd__ = _arithmetic("fadd", swap=True)
    __sub__ = _arithmetic("fsub")
    __rsub__ = _arithmetic("fsub", swap=True)
    __mul__ = _arithmetic("fmul")
    __rmul__ = _arithmetic("fmul", swap=True)
    __truediv__ = _arithmetic("fdiv")
    __rtruediv__ = _arithmetic("fdiv", swap=True)

    def __neg__(self) -> "Lanes":
        return self.like(self.builder.fneg(self.value))

    def compare(self, relation: str, other: Any) -> "Lanes":
        """As in IEEE 754, only `!=` holds for a NaN."""
        test = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        return self.select(test(relation, self.value, self.like(other).value), 1, 0)

    def where(self, chosen: Any, otherwise: Any) -> "Lanes":
        """`chosen` in the lanes where this is not zero."""
        flags = self.builder.fcmp_unordered("!=", self.value, self.like(0).value)
        return self.select(flags, chosen, otherwise)

    def select(self, flags: ir.Value, chosen: Any, otherwise: Any) -> "Lanes":
        return self.like(
            self.builder.select(flags, self.like(chosen).value, self.like(otherwise).value)
        )

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        operands = [self.value, *(self.like(other).value for other in others)]
        return self.like(
            call(self.builder, f"llvm.{name}.{self.suffix}", self.value.type, *operands)
        )

    def times_plus(self, factor: Any, addend: Any) -> "Lanes":
        """One fused multiply-add, on processors that have it."""
        return self.intrinsic("fmuladd", factor, addend)

    def shift_bits(self, distance: int) -> "Lanes":
        """The bit pattern moved left or, by a negative distance, right."""
        return self._on_bits("shl" if distance > 0 else "lshr", abs(distance))

    def replace_bits(self, keep: int, put: int) -> "Lanes":
        return self._on_bits("and_", keep)._on_bits("or_", put)

    def _on_bits(self, instruction: str, operand: int) -> "Lanes":
        integers = ir.VectorType(ir.IntType(self.bits), self.count)
        pattern = self.builder.bitcast(self.value, integers)
        result = getattr(self.builder, instruction)(pattern, integers([operand] * self.count))
        return self.like(self.builder.bitcast(result, self.value.type))

    def lane_by_lane(self, function: str, *others: Any) -> "Lanes":
        """A function of the C library, for those too rare in cells to deserve a vector form."""
        name = function + ("f" if self.single else "")
        vectors = [self.value, *(self.like(other).value for other in others)]
        result = self.value
        for lane in map(INT32, range(self.count)):
            operands = [self.builder.extract_element(vector, lane) for vector in vectors]
            value = call(self.builder, name, self.value.type.element, *operands)
            result = self.builder.insert_element(result, value, lane)
        return self.like(result)

    def fold(self, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> "Lanes":
        """All lanes combined pairwise; every lane holds the result."""
        result, distance = self, self.count // 2
        while distance:
            partners = ir.VectorType(INT32, self.count)([i ^ distance for i in range(self.count)])
            swapped = self.builder.shuffle_vector(result.value, result.value, partners)
            result, distance = combine(result, self.like(swapped)), distance // 2
        return result
