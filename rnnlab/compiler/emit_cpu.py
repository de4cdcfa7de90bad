"""Writes a program as Numba source on explicit vectors.

Axes in that source: `t` is the step, `b` a row of this part, `j` the position along a row.
"""

import math
from dataclasses import dataclass, field

from rnnlab.compiler.passes import Pass, Phase, Product, StepOrder
from rnnlab.compiler.program import Buffer, Extent, Place, Program
from rnnlab.compiler.values import Op, Value, Weight, is_literal
from rnnlab.kernels.cpu.panels import TURN

_HEADER = """from math import inf

from numba import {dtype} as real
from rnnlab.kernels.cpu.launch import call_routine
from rnnlab.kernels.cpu.maths import *
from rnnlab.kernels.cpu.vector import *

"""

_REDUCTIONS = {
    "sum": (0, "{0} + {1}", "sum_of_lanes({0})"),
    "max": (-math.inf, "maximum({0}, {1})", "max_of_lanes({0})"),
}


@dataclass
class Source:
    """`name(part, parts, steps, multiply, layout, numbers, *weights, *buffers)`, and its inputs."""

    text: str
    name: str
    numbers: list[float]
    weights: list[Weight]
    buffers: list[Buffer]
    work: int
    """Roughly the cost of one step of one row, in multiply-adds."""


@dataclass(eq=False)
class _Scope:
    """The body of a loop: over the rows for scalars, or along a row of `width` for vectors."""

    width: int
    lines: list["str | _Scope"] = field(default_factory=list)
    names: dict[Value, str] = field(default_factory=dict)
    buffers: dict[Buffer, None] = field(default_factory=dict)
    rows: "_Scope | None" = None


def emit(program: Program, dtype: str, lanes: int) -> Source:
    return _Emitter(program, lanes).source(dtype)


class _Emitter:
    def __init__(self, program: Program, lanes: int) -> None:
        self.program = program
        self.lanes = lanes
        self.order = StepOrder(program)
        self.constants: dict[float | str, tuple[str, float]] = {}
        self.homes: dict[Value, _Scope] = {}
        self.stored: dict[Value, Place] = {}
        self.buffers = dict.fromkeys(buffer for pair in program.swaps for buffer in pair)
        self.variables = 0

    def source(self, dtype: str) -> Source:
        phases = [(phase, self._rows_loop(phase)) for phase in self.order.phases]
        products = [product for phase in self.order.phases for product in phase.products]
        weights = list(dict.fromkeys(product.weight for product in products))
        step = [
            "at = 3 * (part * steps + t)",
            "first, start, rows = layout[at], layout[at + 1], layout[at + 2]",
        ]
        for phase, rows in phases:
            step += [self._multiply(product, weights) for product in phase.products]
            if rows.lines:
                pointers = [f"{b.name}_b = {self._address(Place(b), ' + b')}" for b in rows.buffers]
                step += ["for b in range(rows):", *_indent(pointers + self._render(rows))]
        step += [f"{a.name}, {b.name} = {b.name}, {a.name}" for a, b in self.program.swaps]

        numbers: list[float] = []
        body = []
        for name, number in self.constants.values():
            literal = is_literal(number)
            origin = f"real({number})" if literal else f"numbers[{len(numbers)}]"
            body.append(f"{name} = broadcast({origin})")
            numbers += [] if literal else [number]
        steps = "steps - 1, -1, -1" if self.program.reverse else "steps"
        body += [f"for t in range({steps}):", *_indent(step)]

        arguments = ["part", "parts", "steps", "multiply", "layout", "numbers"]
        arguments += [f"weight{i}" for i in range(len(weights))] + [b.name for b in self.buffers]
        name = self.program.name
        lines = [
            _HEADER.format(dtype=dtype),
            f"def {name}({', '.join(arguments)}):",
            *_indent(body),
        ]
        work = sum(product.depth * product.width for product in products)
        work += 8 * sum(value.width for value in self.order.values if value.op is Op.MAP)
        return Source("\n".join(lines) + "\n", name, numbers, weights, list(self.buffers), work)

    def _multiply(self, product: Product, weights: list[Weight]) -> str:
        def matrix(place: Place) -> str:
            stride = 0 if place.buffer.extent is Extent.SHARED else place.buffer.width
            return f"{self._address(place, '')}, {stride}"

        weight = f"weight{weights.index(product.weight)}"
        sizes = f"rows, {product.depth}, {product.width}"
        operands = f"{matrix(product.result)}, {matrix(product.operand)}, 1, {weight}"
        return f"call_routine(multiply, {operands}, {sizes}, {TURN} * (t % 2))"

    def _address(self, place: Place, row: str) -> str:
        buffer = place.buffer
        self.buffers.setdefault(buffer)
        rows = {Extent.SEQUENCE: f"(start{row})", Extent.ROWS: f"(first{row})", Extent.SHARED: "0"}
        offset = f" + {place.offset}" if place.offset else ""
        return f"advance({buffer.name}, {rows[buffer.extent]} * {buffer.width}{offset})"

    def _rows_loop(self, phase: Phase) -> _Scope:
        rows = _Scope(width=1)
        for each in phase.passes:
            self._add_pass(each, rows)
        return rows

    def _add_pass(self, each: Pass, rows: _Scope) -> None:
        scope = _Scope(each.width, rows=rows) if each.width > 1 else rows
        for place, (value, _), add in each.stores:
            name = self._name(value, scope)
            self._write(place, f"{self._read(place, scope)} + {name}" if add else name, scope)
            if not add:
                self.stored.setdefault(value, place)
        totals = []
        for reduction in each.reductions:
            neutral, combine, finish = _REDUCTIONS[reduction.detail]
            term = self._name(reduction.args[0], scope)
            if each.width % self.lanes:
                term = f"keep_first({term}, {each.width} - j, {self._constant(neutral)})"
            total = self._assign(self._constant(neutral), rows)
            scope.lines.append(f"{total} = {combine.format(total, term)}")
            totals.append((reduction, finish.format(total)))
        if scope is not rows:
            rows.lines.append(scope)
        for reduction, total in totals:
            rows.names[reduction] = self._assign(total, rows)
            self.homes[reduction] = rows

    def _name(self, value: Value, scope: _Scope) -> str:
        """The variable that holds `value` in `scope`, computed or loaded at its first use."""
        if value.op is Op.CONSTANT:
            return self._constant(value.detail)
        if value.width == 1:
            scope = scope.rows or scope
        if value not in scope.names:
            place = self.order.place_of(value) or self._spill(value)
            if place is None:
                self.homes[value] = scope
                code = value.detail.format(*(self._name(arg, scope) for arg in value.args))
            else:
                code = self._read(place, scope)
            scope.names[value] = self._assign(code, scope)
        return scope.names[value]

    def _spill(self, value: Value) -> Place | None:
        """If an earlier loop computed `value`: makes it store the value, and says where."""
        if value in self.homes and value not in self.stored:
            self.stored[value] = self.order.scratch.reserve(value.width)
            self._write(self.stored[value], self.homes[value].names[value], self.homes[value])
        return self.stored.get(value)

    def _read(self, place: Place, scope: _Scope) -> str:
        pointer, index = self._element(place, scope)
        if scope.width == 1:
            return f"broadcast({pointer}[{index}])"
        if scope.width % self.lanes:
            return f"load_first({pointer}, {index}, {scope.width} - j)"
        return f"load({pointer}, {index})"

    def _write(self, place: Place, code: str, scope: _Scope) -> None:
        pointer, index = self._element(place, scope)
        if scope.width == 1:
            scope.lines.append(f"{pointer}[{index}] = first_lane({code})")
        elif scope.width % self.lanes:
            scope.lines.append(f"store_first({pointer}, {index}, {code}, {scope.width} - j)")
        else:
            scope.lines.append(f"store({pointer}, {index}, {code})")

    def _element(self, place: Place, scope: _Scope) -> tuple[str, str]:
        buffer, offset = place
        index = str(offset) if scope.width == 1 else f"{offset} + j" if offset else "j"
        self.buffers.setdefault(buffer)
        if buffer.extent is Extent.SHARED:
            return buffer.name, index
        (scope.rows or scope).buffers.setdefault(buffer)
        return f"{buffer.name}_b", index

    def _assign(self, code: str, scope: _Scope) -> str:
        self.variables += 1
        scope.lines.append(f"v{self.variables} = {code}")
        return f"v{self.variables}"

    def _constant(self, number: float) -> str:
        key = repr(float(number))
        return self.constants.setdefault(key, (f"c{len(self.constants)}", float(number)))[0]

    def _render(self, scope: _Scope) -> list[str]:
        lines = []
        for line in scope.lines:
            if isinstance(line, str):
                lines.append(line)
            else:
                lines.append(f"for j in range(0, {line.width}, {self.lanes}):")
                lines += _indent(self._render(line))
        return lines


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
