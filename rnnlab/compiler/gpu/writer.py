"""Writes the values of a program as Triton expressions on tiles.

A tile is a stretch of one row, padded to a power of two; a stretch of one value is a scalar. The
padding may hold anything, so it is masked wherever lanes meet: in stores, reductions and products.
In the source, `row` is a row of the batch, `at` a row of a sequence, and `j64` the lanes of a tile.
"""

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import indent

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.gpu.cuts import Cuts, tiles
from rnnlab.compiler.program import Buffer, Extent, Place, Program, Store
from rnnlab.compiler.values import Op, Piece, Value, is_literal, needed_for

# 64 values for each of 512 threads. Compile time grows with it, and registers have run out.
MAX_TILE = 1 << 15
MAX_THREADS = 512

_HEADER = """import triton
import triton.language as tl
from triton.language.extra import libdevice

from rnnlab.kernels.triton import loops
"""

# The functions of `operations.POINTWISE`.
_CALLS = {
    **{name: f"tl.{name}({{0}})" for name in ("cos", "erf", "exp", "floor", "log", "sin", "sqrt")},
    **{name: f"libdevice.{name}({{0}})" for name in ("atan", "expm1", "log1p", "rint", "tanh")},
    "absolute": "tl.abs({0})",
    "maximum": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "power": "libdevice.pow({0}, {1})",
    "sigmoid": "1 / (1 + tl.exp(-{0}))",
    "where": "tl.where({0} != 0, {1}, {2})",
}
_REDUCTIONS = {
    "sum": ("0", "tl.sum({0}, 0)", "{0} + {1}"),
    "max": ("float('-inf')", "loops.largest({0})", _CALLS["maximum"]),
}


@dataclass
class Source:
    """A module of kernels, and what a launch must know."""

    text: str
    numbers: list[float]
    buffers: list[Buffer]
    threads: int
    exact: bool
    """Whether no multiplication may fuse with an addition."""


def padded(width: int) -> int:
    return 1 << (width - 1).bit_length()


def threads_for(wanted: int) -> int:
    return min(MAX_THREADS, padded(max(32, wanted)))


def block(opening: str, lines: list[str]) -> list[str]:
    return [opening, *(indent(line, "    ") for line in lines or ["pass"])]


class Writer:
    """`head` gathers what a kernel computes once, and `lines` what it computes at each step."""

    def __init__(self, program: Program, dtype: str, cuts: Cuts) -> None:
        self.program, self.real, self.cuts = program, f"tl.{dtype}", cuts
        self.places = dict(program.given)
        self.head: dict[str, str] = {}
        self.lines: list[str] = []
        self.names: dict[tuple[Value, int, int], str] = {}
        self.buffers: dict[Buffer, None] = {}
        self.widest = 1
        self._numbers: list[float] = []
        self._variables = 0

    def read(self, place: Place, width: int) -> str:
        """The code for a tile of a given value."""
        raise NotImplementedError

    def product(self, value: Value, offset: int, width: int) -> str:
        raise NotImplementedError

    def name(self, value: Value, offset: int, width: int) -> str:
        """The variable that holds a tile of `value`. Of a scalar it is that scalar."""
        key = (value, 0, 1) if value.width == 1 else (value, offset, width)
        if key not in self.names:
            self.names[key] = self._compute(*key)
        return self.names[key]

    def stored_tiles(self) -> Iterator[tuple[Store, Place | None, str]]:
        """Each tile of each store, the part of a state that it replaces, and its variable."""
        for place, (value, width), add in self.program.stores:
            state = self.program.state_of.get(place.buffer)
            whole, start = (value, 0) if state is None else (state, place.offset)
            for offset, size in tiles(self.cuts, whole, start, width):
                store = Store(place.shifted(offset), Piece(value, size), add)
                replaced = None if state is None else Place(state, start + offset)
                yield store, replaced, self.name(value, offset, size)

    def _compute(self, value: Value, offset: int, width: int) -> str:
        if value in self.places:
            return self.assign(self.read(self.places[value].shifted(offset), width))
        if value.op is Op.CONSTANT:
            return self._constant(value.detail)
        if value.op is Op.WINDOW:
            return self.name(value.args[0], offset + value.detail, width)
        if value.op is Op.MAP:
            code = value.detail.format(*(self.name(arg, offset, width) for arg in value.args))
            return self.assign(ast.unparse(_InTriton(self.real).visit(ast.parse(code))))
        if value.op is Op.PRODUCT:
            return self.assign(self.product(value, offset, width))
        neutral, reduce, combine = _REDUCTIONS[value.detail]
        (whole,), total = value.args, None
        for start, size in tiles(self.cuts, whole, 0, whole.width):
            part = self.name(whole, start, size)
            part = part if size == 1 else reduce.format(self.masked(part, size, neutral))
            total = self.assign(part if total is None else combine.format(total, part))
        assert total is not None
        return total

    def _constant(self, number: float) -> str:
        if is_literal(number):
            code = repr(number) if math.isfinite(number) else f"float('{number}')"
            return self.once(f"tl.full((), {code}, {self.real})")
        if repr(number) not in map(repr, self._numbers):
            self._numbers.append(number)
        return self.once(f"tl.load(numbers + {[*map(repr, self._numbers)].index(repr(number))})")

    def assign(self, code: str) -> str:
        name = self.new_name("v")
        self.lines.append(f"{name} = {code}")
        return name

    def new_name(self, prefix: str) -> str:
        self._variables += 1
        return f"{prefix}{self._variables}"

    def once(self, code: str, name: str | None = None) -> str:
        """A variable that the head computes."""
        if code not in self.head:
            self.head[code] = name or self.new_name("c")
        return self.head[code]

    def head_lines(self) -> list[str]:
        return [f"{name} = {code}" for code, name in self.head.items()]

    def lanes(self, width: int) -> str:
        if width > MAX_TILE:
            raise CompileError(f"a vector of {width} values is too wide for one program")
        self.widest = max(self.widest, size := padded(width))
        return self.once(f"tl.arange(0, {size})", f"j{size}")

    def conditions(self, buffer: Buffer, width: int, storing: bool) -> list[str]:
        """What must hold for a lane of a tile to touch memory."""
        return [] if width == padded(width) else [f"({self.lanes(width)} < {width})"]

    def masked(self, name: str, width: int, neutral: str) -> str:
        if width == padded(width):
            return name
        return f"tl.where({self.lanes(width)} < {width}, {name}, {neutral})"

    def pointer(self, buffer: Buffer) -> str:
        self.buffers.setdefault(buffer)
        return buffer.name

    def load(self, place: Place, width: int, at: str = "at") -> str:
        """In the buffer's own dtype; see `widened`."""
        mask = " & ".join(self.conditions(place.buffer, width, storing=False))
        return f"tl.load({self.address(place, width, at)}{mask and f', {mask}, 0'})"

    def widened(self, code: str, buffer: Buffer) -> str:
        return f"{code}.to({self.real})" if buffer.narrow else code

    def store(self, place: Place, width: int, code: str) -> str:
        mask = " & ".join(self.conditions(place.buffer, width, storing=True))
        return f"tl.store({self.address(place, width, 'at')}, {code}{mask and f', {mask}'})"

    def address(self, place: Place, width: int, at: str) -> str:
        buffer, offset = place
        row = {Extent.SEQUENCE: at, Extent.ROWS: "row"}.get(buffer.extent)
        terms = self.pointer(buffer), row and f"{row} * {buffer.width}", offset
        return " + ".join(map(str, filter(None, (*terms, width > 1 and self.lanes(width)))))

    def kernel(self, name: str, arguments: list[str], counts: list[str], body: list[str]) -> str:
        """`counts` are the arguments whose values and alignment must not cause a compilation."""
        decorator = f"@triton.jit(do_not_specialize={counts})" if counts else "@triton.jit"
        return "\n".join([decorator, *block(f"def {name}({', '.join(arguments)}):", body)]) + "\n"

    def source(self, kernels: list[str], threads: int) -> Source:
        # A maximum's gradient looks for the equal value among those that it has computed again.
        everything = needed_for((store.piece.value for store in self.program.stores), {})
        exact = any(value.op is Op.REDUCE and value.detail == "max" for value in everything)
        text = "\n\n".join([_HEADER, *kernels])
        return Source(text, self._numbers, list(self.buffers), threads, exact)


class _InTriton(ast.NodeTransformer):
    def __init__(self, real: str) -> None:
        self.real = real

    def visit_Call(self, node: ast.Call) -> ast.AST:
        arguments = (f"({ast.unparse(self.visit(argument))})" for argument in node.args)
        return ast.parse(_CALLS[ast.unparse(node.func)].format(*arguments), mode="eval").body

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        comparison = ast.unparse(self.generic_visit(node))
        return ast.parse(f"({comparison}).to({self.real})", mode="eval").body
