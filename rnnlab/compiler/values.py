"""The form of a loop's body from which code is emitted: vectors that belong to one row of a batch.

Views are gone here. A value is an input, a constant, a window on an input or a product, an
elementwise expression, a reduction or a product with a weight. Values of width 1 broadcast.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple


class Op(Enum):
    INPUT = auto()  # detail: its name
    CONSTANT = auto()  # detail: the number
    WINDOW = auto()  # detail: the offset
    MAP = auto()  # detail: a template from `operations.POINTWISE`
    REDUCE = auto()  # detail: "sum" or "max"
    PRODUCT = auto()  # detail: (weight, the operand's pieces)


@dataclass(eq=False, frozen=True)
class Value:
    index: int
    op: Op
    width: int
    args: tuple["Value", ...] = field(repr=False)
    detail: Any = field(repr=False)


class Piece(NamedTuple):
    """`width` adjacent elements of a row: a vector of that width, or a scalar repeated."""

    value: Value
    width: int


Row = tuple[Piece, ...]


class Weight(NamedTuple):
    """The right operand of a product: one of the loop's constants, perhaps transposed."""

    position: int
    transposed: bool


class Values:
    """Makes values, each distinct one only once."""

    def __init__(self) -> None:
        self.all: list[Value] = []
        self._known: dict[Any, Value] = {}
        self._windows: dict[tuple[Value, int, int], Value] = {}
        self.zero = self.constant(0)
        self.one = self.constant(1)

    def make(self, op: Op, width: int, args: tuple[Value, ...], detail: Any) -> Value:
        key = op, width, args, repr(detail) if op is Op.CONSTANT else detail
        if key not in self._known:
            self._known[key] = Value(len(self.all), op, width, args, detail)
            self.all.append(self._known[key])
        return self._known[key]

    def constant(self, number: float) -> Value:
        return self.make(Op.CONSTANT, 1, (), float(number))

    def map(self, template: str, *args: Value) -> Value:
        neutral = {"{0} + {1}": self.zero, "{0} * {1}": self.one}.get(template)
        if neutral in args:
            return args[args[0] is neutral]
        return self.make(Op.MAP, max(arg.width for arg in args), args, template)

    def product(self, operand: Row, weight: Weight, width: int) -> Value:
        return self.make(Op.PRODUCT, width, tuple(p.value for p in operand), (weight, operand))

    def window(self, value: Value, offset: int, width: int) -> Value:
        """Part of a vector. Part of an expression is the same expression of parts."""
        if value.width in (1, width):
            return value
        if value.op is Op.WINDOW:
            return self.window(value.args[0], value.detail + offset, width)
        if value.op is not Op.MAP:
            return self.make(Op.WINDOW, width, (value,), offset)
        if (value, offset, width) not in self._windows:
            parts = (self.window(arg, offset, width) for arg in value.args)
            self._windows[value, offset, width] = self.map(value.detail, *parts)
        return self._windows[value, offset, width]


def is_literal(number: float) -> bool:
    """Any other number is an argument, so that annealing a cell's attribute compiles nothing."""
    return number in (0, 1, -1, -math.inf)


def needed_for(results: Iterable[Value], given: Mapping[Value, Any]) -> list[Value]:
    """`results` and all they are computed from, back to the `given` values; arguments first."""
    found: dict[Value, None] = {}
    pending = [(value, False) for value in results][::-1]
    while pending:
        value, expanded = pending.pop()
        if expanded or value in given:
            found.setdefault(value)
        elif value not in found:
            pending += [(value, True), *((arg, False) for arg in value.args[::-1])]
    return list(found)


def width_of(row: Row) -> int:
    return sum(piece.width for piece in row)


def with_offsets(row: Row, start: int = 0) -> Iterator[tuple[int, Piece]]:
    for piece in row:
        yield start, piece
        start += piece.width
