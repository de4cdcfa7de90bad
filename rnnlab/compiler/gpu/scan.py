"""A loop whose next state is `a * state + b`, value by value, as a parallel scan.

A program takes some columns of one row, a block of steps at a time. Tiles are `[step, column]`.
"""

from typing import NamedTuple

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.gpu.cuts import find_cuts, tiles
from rnnlab.compiler.gpu.writer import Source, Writer, block
from rnnlab.compiler.operations import POINTWISE, aten
from rnnlab.compiler.program import Buffer, Extent, Place, Program
from rnnlab.compiler.values import Op, Value, Values, needed_for

# A row of a tile is a 128-byte line, and each of 128 threads reads 32 bytes of every input at once.
STEPS, COLUMNS, THREADS = 32, 32, 128

# The groups of arguments in which each operation is linear.
_SELECTIONS = {POINTWISE[aten.where]: [{1, 2}], POINTWISE[aten.masked_fill]: [{0, 2}]}
_LINEAR = {
    **{POINTWISE[kind]: [{0, 1}] for kind in (aten.add, aten.sub, aten.rsub)},
    **{POINTWISE[kind]: [{0}] for kind in (aten.neg, aten.div)},
    POINTWISE[aten.mul]: [{0}, {1}],
    **_SELECTIONS,
}


class _Affine(NamedTuple):
    """`a * state + b` where `kept`, and else `b`: a reset must drop even a NaN."""

    a: Value
    b: Value
    kept: Value


class NotLinear(CompileError):
    def __init__(self) -> None:
        super().__init__("the state does not pass linearly, value by value")


class ScanWriter(Writer):
    """`name(steps, batch, numbers, *buffers)`, on a grid of `programs_per_row` for each row."""

    def __init__(self, program: Program, dtype: str) -> None:
        if any(v.op in (Op.PRODUCT, Op.REDUCE) and v not in program.given for v in program.values()):
            raise NotLinear
        super().__init__(program, dtype, find_cuts(program))
        self.weights: dict[int, None] = {}
        self.programs_per_row = -(-max(s.piece.width for s in program.stores) // COLUMNS)
        self._state_of = program.state_of
        self._states: dict[tuple[Place, int], str] = {}
        self._before: list[str] = []
        self._after: list[str] = []

    def write(self) -> Source:
        for place, (value, width), _ in self.program.stores:
            if place.buffer in self._state_of:
                self._scan(place, value, width)
        for place, (value, width), add in self.program.stores:
            if place.buffer not in self._state_of:
                for offset, size in tiles(self.cuts, value, 0, width):
                    self._store(place.shifted(offset), size, self.name(value, offset, size), add)

        time = "steps - 1 - step" if self.program.reverse else "step"
        steps = ["step = first + i", f"at = ({time}).to(tl.int64) * batch + row", *self.lines]
        body = [
            f"row = (tl.program_id(0) // {self.programs_per_row}).to(tl.int64)",
            f"part = tl.program_id(0) % {self.programs_per_row}",
            f"i = tl.arange(0, {STEPS})[:, None]",
            f"j = part * {COLUMNS} + tl.arange(0, {COLUMNS})[None, :]",
            *self.head_lines(),
            *self._before,
            *block(f"for first in range(0, steps, {STEPS}):", steps),
            *self._after,
        ]
        arguments = ["steps", "batch", "numbers", *(buffer.name for buffer in self.buffers)]
        return self.source([self.kernel(self.program.name, arguments, arguments[:2], body)], THREADS)

    def _scan(self, place: Place, value: Value, width: int) -> None:
        state = Place(self._state_of[place.buffer], place.offset)
        form = self._affine(value, width, state)
        for offset, size in tiles(self.cuts, *state, width):
            carried, before, after = map(self.new_name, ("carried", "before", "after"))
            start = self.load(state.shifted(offset), size)
            self._before.append(f"{carried} = tl.broadcast_to({start}, [1, {_columns(size)}])")
            parts = ", ".join(self.name(part, offset, size) for part in form)
            scan = f"loops.scan({parts}, {carried}, i, step < steps)"
            self.lines.append(f"{before}, {after}, {carried} = {scan}")
            self._states[state.shifted(offset), size] = before
            if value.width == width:  # So the last output has the very bits of the final state.
                self.names[value, offset, size] = after
            self._store_row(place.shifted(offset), size, carried)

    def _affine(self, result: Value, width: int, state: Place) -> _Affine:
        made, forms = Values(), {}
        for value in needed_for([result], self.places):
            place = self.places.get(value)
            if place is None and value.op is Op.WINDOW:
                place = self.places[value.args[0]].shifted(value.detail)
            if place is not None:
                if place.buffer in self._state_of:
                    own = (place, value.width) == (state, width)
                    forms[value] = _Affine(made.one, made.zero, made.one) if own else None
            elif carrying := {i for i, arg in enumerate(value.args) if arg in forms}:
                group = next((g for g in _LINEAR.get(value.detail, ()) if carrying <= g), None)
                parts = [forms.get(arg, _Affine(made.zero, arg, made.zero)) for arg in value.args]
                if group is None or None in parts:
                    raise NotLinear
                forms[value] = _apply(made, value, group, parts)
        if (form := forms.get(result, _Affine(made.zero, result, made.zero))) is None:
            raise NotLinear
        return form

    def _store(self, place: Place, width: int, name: str, add: bool) -> None:
        if not add:
            self.lines.append(self.store(place, width, name))
            return
        total = self.new_name("sum")
        self._before.append(f"{total} = tl.full([{STEPS}, {_columns(width)}], 0, {self.real})")
        self.lines.append(f"{total} += tl.where(step < steps, {name}, 0)")
        self._store_row(place, width, f"tl.sum({total}, 0, keep_dims=True)")

    def _store_row(self, place: Place, width: int, code: str) -> None:
        self._after.append(self.store(place, width, code if width > 1 else f"tl.sum({code})"))

    def read(self, place: Place, width: int) -> str:
        if place.buffer in self._state_of:
            return self._states[place, width]
        code = self.widened(self.load(place, width), place.buffer)
        return code if place.buffer.extent is Extent.SEQUENCE else self.once(code)

    def lanes(self, width: int) -> str:
        return "j"

    def conditions(self, buffer: Buffer, width: int, storing: bool) -> list[str]:
        found = ["(step < steps)"] if buffer.extent is Extent.SEQUENCE else []
        if width == 1:
            return [*found, "(part == 0)"] if storing else found
        return found if width == self.programs_per_row * COLUMNS else [*found, f"(j < {width})"]


def _columns(width: int) -> int:
    return COLUMNS if width > 1 else 1


def _apply(made: Values, value: Value, group: set[int], parts: list) -> _Affine:
    """An operation that is linear in the arguments of `group`, on their affine forms."""
    a, b, kept = (
        [part[field] if i in group else value.args[i] for i, part in enumerate(parts)]
        for field in range(3)
    )
    if value.detail in _SELECTIONS:
        flag = made.map(value.detail, *kept)
    else:
        flag = made.map(POINTWISE[aten.maximum], kept[min(group)], kept[max(group)])
    return _Affine(made.map(value.detail, *a), made.map(value.detail, *b), flag)
