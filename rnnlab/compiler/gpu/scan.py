"""A loop whose next state is `a * state + b`, value by value, as a parallel scan.

A program takes some columns of one row, and `RUNS` runs of `RUN` steps at a time. It composes each
run into one step, scans those for the state at which each run starts, and then takes the steps of
all runs side by side. Tiles are `[run, column]`.
"""

from collections.abc import Iterator

from rnnlab.compiler.gpu.affine import Affine, NotLinear, affine_form
from rnnlab.compiler.gpu.cuts import find_cuts, tiles
from rnnlab.compiler.gpu.writer import Source, Writer, block
from rnnlab.compiler.program import Buffer, Extent, Place, Program
from rnnlab.compiler.values import Op, Value

# A row of a tile is a 128-byte line, and each of 128 threads has 64 bytes of an input in flight.
RUNS, RUN, COLUMNS, THREADS = 16, 4, 32, 128


class ScanWriter(Writer):
    """`name(steps, batch, numbers, *buffers)`, on a grid of `programs_per_row` for each row."""

    def __init__(self, program: Program, dtype: str) -> None:
        if any(
            v.op in (Op.PRODUCT, Op.REDUCE) and v not in program.given for v in program.values()
        ):
            raise NotLinear
        super().__init__(program, dtype, find_cuts(program))
        self.weights: dict[int, None] = {}
        self.programs_per_row = -(-max(s.piece.width for s in program.stores) // COLUMNS)
        self._states: dict[tuple[Place, int], str] = {}
        self._sums: dict[tuple[Place, int], str] = {}
        self._step = 0
        self._names_by_step: list[dict[tuple[Value, int, int], str]] = [{} for _ in range(RUN)]

    def write(self) -> Source:
        before, after, carried = [], [], {}
        for place, (value, width), _ in self.program.stores:
            if place.buffer in self.program.state_of:
                state = Place(self.program.state_of[place.buffer], place.offset)
                form = affine_form(self.program, value, width, state)
                for offset, size in tiles(self.cuts, *state, width):
                    name = carried[state.shifted(offset), size] = self.new_name("carried")
                    start = self.load(state.shifted(offset), size)
                    before.append(f"{name} = tl.broadcast_to({start}, [1, {_columns(size)}])")
                    self._states[state.shifted(offset), size] = self._scan(form, offset, size, name)
                    after.append(self._store_row(place.shifted(offset), size, name))
        for _ in self._each_step():
            self._take_step()
        self.lines.append(f"last = i == tl.minimum({RUNS - 1}, (steps - 1 - first) // {RUN})")
        self.lines += [f"{n} = loops.pick({self._states[key]}, last)" for key, n in carried.items()]
        for (place, size), total in self._sums.items():
            before.append(f"{total} = tl.full([{RUNS}, {_columns(size)}], 0, {self.real})")
            after.append(self._store_row(place, size, f"tl.sum({total}, 0, keep_dims=True)"))

        time = "steps - 1 - step" if self.program.reverse else "step"
        steps = [f"step = first + {RUN} * i", f"at = ({time}).to(tl.int64) * batch + row"]
        body = [
            f"row = (tl.program_id(0) // {self.programs_per_row}).to(tl.int64)",
            f"part = tl.program_id(0) % {self.programs_per_row}",
            f"i = tl.arange(0, {RUNS})[:, None]",
            f"j = part * {COLUMNS} + tl.arange(0, {COLUMNS})[None, :]",
            *self.head_lines(),
            *before,
            *block(f"for first in range(0, steps, {RUNS * RUN}):", steps + self.lines),
            *after,
        ]
        arguments = ["steps", "batch", "numbers", *(buffer.name for buffer in self.buffers)]
        return self.source(
            [self.kernel(self.program.name, arguments, arguments[:2], body)], THREADS
        )

    def _each_step(self) -> Iterator[str]:
        """Turns to each step of a run, and gives the code for whether the sequence has it."""
        for self._step, self.names in enumerate(self._names_by_step):  # noqa: B020
            yield self._is_real()

    def _is_real(self) -> str:
        return f"(step + {self._step} < steps)"

    def _scan(self, form: Affine, offset: int, width: int, carried: str) -> str:
        """The state at the start of each run."""
        run = None
        for real in self._each_step():
            names = (self.name(part, offset, width) for part in form)
            step = ", ".join(
                f"tl.where({real}, {n}, {c})" for n, c in zip(names, "101", strict=True)
            )
            code = step if run is None else f"loops.compose({run}, {step})"
            run = ", ".join(map(self.new_name, Affine._fields))
            self.lines.append(f"{run} = {code}")
        return self.assign(f"loops.starts({run}, {carried}, i)")

    def _take_step(self) -> None:
        states = dict(self._states)
        for (place, (_, width), add), state, name in self.stored_tiles():
            if state is not None:
                held = states[state, width]
                states[state, width] = self.assign(f"tl.where({self._is_real()}, {name}, {held})")
            elif add:
                total = self._sums.setdefault((place, width), self.new_name("sum"))
                self.lines.append(f"{total} += tl.where({self._is_real()}, {name}, 0)")
            else:
                self.lines.append(self.store(place, width, name))
        self._states = states

    def _store_row(self, place: Place, width: int, code: str) -> str:
        return self.store(place, width, code if width > 1 else f"tl.sum({code})")

    def read(self, place: Place, width: int) -> str:
        if place.buffer in self.program.state_of:
            return self._states[place, width]
        code = self.widened(self.load(place, width), place.buffer)
        return code if place.buffer.extent is Extent.SEQUENCE else self.once(code)

    def address(self, place: Place, width: int, at: str) -> str:
        at = f"(at {'-' if self.program.reverse else '+'} {self._step} * batch)"
        return super().address(place, width, at)

    def lanes(self, width: int) -> str:
        return "j"

    def conditions(self, buffer: Buffer, width: int, storing: bool) -> list[str]:
        found = [self._is_real()] if buffer.extent is Extent.SEQUENCE else []
        if width == 1:  # Every program of a row has the scalars, and the first stores them.
            first = "(part + 0 * i == 0)" if found else "(part == 0)"
            return [*found, first] if storing else found
        return found if width == self.programs_per_row * COLUMNS else [*found, f"(j < {width})"]


def _columns(width: int) -> int:
    return COLUMNS if width > 1 else 1
