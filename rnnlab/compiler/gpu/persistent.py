"""A narrow loop as one kernel: a program takes a row through all steps, and keeps the state and the
weights in registers.

A product is multiplications and sums, not `tl.dot`: that needs 16 rows in a program, which would
leave most multiprocessors idle and each step several times as long. It is also exact float32.
"""

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.gpu.cuts import find_cuts, tiles
from rnnlab.compiler.gpu.writer import Source, Writer, block, padded, threads_for
from rnnlab.compiler.program import Buffer, Extent, Place, Program
from rnnlab.compiler.values import Op, Value, with_offsets

# Of the 256 KiB of registers in a multiprocessor, since compute capability 5.0. More is not worth
# compiling; whether less fits, the compiler's report of spills decides.
MAX_WEIGHT_BYTES = 160 << 10
# Each sum of a product is shared by this many threads, and ends with two shuffles.
_THREADS_PER_SUM = 4
_WEIGHTS_PER_THREAD = 64
# A thread holds the operand's values for its terms. With 32, two 128 x 128 weights spill.
_TERMS_PER_THREAD = 16


class PersistentWriter(Writer):
    """`name(steps, batch, numbers, *(weight, its two strides), *buffers)`, on a grid of rows."""

    programs_per_row = 1

    def __init__(self, program: Program, dtype: str) -> None:
        super().__init__(program, dtype, find_cuts(program))
        self.weights: dict[int, None] = {}
        self._states: dict[tuple[Buffer, int, int], str] = {}
        self._before: list[str] = []
        self._ahead: list[str] = []
        self._operands: dict[tuple[str, int, int], str] = {}
        self._threads = self._count_threads(itemsize=int(dtype[-2:]) // 8)

    def _count_threads(self, itemsize: int) -> int:
        values = self.program.values()
        blocks = {
            (value.detail[0], k, n): (padded(depth), padded(width))
            for value in values
            if value.op is Op.PRODUCT and value not in self.places
            for n, width in tiles(self.cuts, value, 0, value.width)
            for _, _, k, depth in self._operand_tiles(value)
        }
        count = sum(depth * width for depth, width in blocks.values())
        if count * itemsize > MAX_WEIGHT_BYTES:
            raise CompileError(f"{count * itemsize >> 10} KiB of weights do not fit in registers")
        self._deepest = max((depth for depth, _ in blocks.values()), default=0)
        widest = max((width for _, width in blocks.values()), default=0)
        along_row = max(value.width for value in values) // 4
        return threads_for(max(_THREADS_PER_SUM * widest, count // _WEIGHTS_PER_THREAD, along_row))

    def _operand_tiles(self, product: Value) -> list[tuple[Value, int, int, int]]:
        """Each tile's value, its offset in that value and in the operand, and its width."""
        return [
            (value, offset, start + offset, size)
            for start, (value, width) in with_offsets(product.detail[1])
            for offset, size in tiles(self.cuts, value, 0, width)
        ]

    def write(self) -> Source:
        updates, after = [], []
        for (place, (value, width), add), state, name in self.stored_tiles():
            if state is not None:
                carried = self._state(state, width)
                updates.append(f"{carried} = {self._spread(name, value, width)}")
                after.append(self.store(place, width, carried))
            elif add:
                total = self.new_name("sum")
                shape = [padded(width)] if width > 1 else []
                self._before.append(f"{total} = tl.full({shape}, 0, {self.real})")
                self.lines.append(f"{total} += {name}")
                after.append(self.store(place, width, total))
            else:
                self.lines.append(self._store_step(place, width, self._spread(name, value, width)))

        reverse = self.program.reverse
        step = [
            f"ahead = tl.where(step + 1 < steps, at {'-' if reverse else '+'} batch, at)",
            *self._ahead,
            *self.lines,
            *updates,
            "at = ahead",
        ]
        body = [
            "row = tl.program_id(0).to(tl.int64)",
            f"at = {'(steps - 1).to(tl.int64) * batch + row' if reverse else 'row'}",
            *self.head_lines(),
            *self._before,
            *block("for step in range(steps):", step),
            *after,
        ]
        weights = [f"weight{i}{part}" for i in self.weights for part in ("", "_down", "_across")]
        arguments = ["steps", "batch", "numbers", *weights, *(b.name for b in self.buffers)]
        kernel = self.kernel(self.program.name, arguments, ["steps", "batch", *weights], body)
        return self.source([kernel], self._threads)

    def _store_step(self, place: Place, width: int, name: str) -> str:
        if width == 1 or not self.weights:
            return self.store(place, width, name)
        start = self.address(place, 1, "at")
        return f"loops.store_sums({start}, {name}, {width}, {self._sharing(width)})"

    def _sharing(self, width: int) -> int:
        """How many threads share each sum of a product's tile."""
        return min(32, max(1, self._threads // padded(width), self._deepest // _TERMS_PER_THREAD))

    def _spread(self, name: str, value: Value, width: int) -> str:
        return f"tl.broadcast_to({name}, [{padded(width)}])" if value.width == 1 < width else name

    def _state(self, place: Place, width: int) -> str:
        if (key := (*place, width)) not in self._states:
            self._states[key] = self.new_name("state_")
            self._before.append(f"{self._states[key]} = {self.load(place, width)}")
        return self._states[key]

    def read(self, place: Place, width: int) -> str:
        if place.buffer in self.program.state_of:
            return self._state(place, width)
        if place.buffer.extent is not Extent.SEQUENCE:
            return self.once(self.load(place, width))
        # A step is shorter than a read from memory, so each reads for the one that follows.
        now, coming = self.new_name("now"), self.new_name("coming")
        self._before.append(f"{coming} = {self.load(place, width)}")
        self._ahead += [f"{now} = {coming}", f"{coming} = {self.load(place, width, 'ahead')}"]
        return self.widened(now, place.buffer)

    def product(self, value: Value, offset: int, width: int) -> str:
        (position, transposed), operand = value.detail[0], self._operand_tiles(value)
        self.weights.setdefault(position)
        weight = f"weight{position}"
        down, across = [f"{weight}_down", f"{weight}_across"][:: -1 if transposed else 1]
        partial: dict[int, list[str]] = {}
        for part, start, k, depth in operand:
            lanes = min(self._sharing(width), padded(depth))
            corner = f"{weight} + {k} * {down} + {offset} * {across}"
            sizes = f"{depth}, {width}, {padded(depth)}, {padded(width)}, {lanes}"
            tile = self.once(f"loops.weight_tile({corner}, {down}, {across}, {sizes})")
            factor = self._operand(part, start, depth, lanes)
            partial.setdefault(lanes, []).append(f"tl.sum({tile} * {factor}, 0)")
        total = " + ".join(f"tl.sum({' + '.join(terms)}, 1)" for terms in partial.values())
        return total if width > 1 else f"tl.sum({total}, 0)"

    def _operand(self, value: Value, offset: int, width: int, lanes: int) -> str:
        name = self.name(value, offset, width)
        if width > 1 and (name, width, lanes) not in self._operands:
            tile = self.masked(self._spread(name, value, width), width, "0")
            self._operands[name, width, lanes] = self.assign(f"loops.operand({tile}, {lanes})")
        return self._operands[name, width, lanes] if width > 1 else name
