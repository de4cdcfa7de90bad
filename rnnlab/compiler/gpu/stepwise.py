"""A wide loop as the library's matrix products with a kernel after each round of them.

A CUDA graph fixes the addresses that its launches get. So the kernels find a call's tensors through
a `table`, count their steps in `position`, and meet the products in two buffers that stay where
they are. Every step is then the very same launches, and no result lies in memory that a replay
writes to. `turn` ends one step and begins the next, so a cell with one round needs one kernel.
"""

from collections import defaultdict
from typing import NamedTuple

from rnnlab.compiler.gpu.writer import Source, Writer, block, threads_for
from rnnlab.compiler.program import Buffer, Extent, Place, Program, Store
from rnnlab.compiler.values import Op, Row, Value, Weight, width_of, with_offsets


class Product(NamedTuple):
    """Columns of `operands` times a weight give columns of `products`."""

    operand: int
    weight: Weight
    result: int


class StepwiseWriter(Writer):
    """`point(table, position, steps, batch, numbers, *buffers)`, and for the rest of `launches`
    `name(table, position, operands, products)`. All run on a grid of rows."""

    def __init__(self, program: Program, dtype: str, narrow: str) -> None:
        super().__init__(program, dtype, {})
        self.operands = Buffer("operands", Extent.ROWS, narrow=narrow != dtype)
        self.products = Buffer("products", Extent.ROWS, narrow=narrow != dtype)
        self.rounds: dict[int, list[Product]] = defaultdict(list)
        self.shapes: dict[int, tuple[int, int]] = {}
        self._narrow = f"tl.{narrow}"
        self._stores: dict[int, list[Store]] = defaultdict(list)
        self._pairs = {b: (b, a) for a, b in program.swaps} | {a: (a, b) for a, b in program.swaps}
        self._divide_into_rounds()
        self.launches = [*(f"round{n}" for n in range(1, len(self.rounds))), "turn"]

    def _divide_into_rounds(self) -> None:
        """A value is stored as soon as it can be. What a later kernel needs, it computes again."""
        ready: dict[Value, int] = {}
        operands: dict[Row, Place] = {}
        for value in self.program.values():
            args = () if value in self.program.given else value.args
            ready[value] = max((ready[arg] for arg in args), default=0)
            if args and value.op is Op.PRODUCT:
                weight, row = value.detail
                if row not in operands:
                    operands[row] = self.operands.reserve(width_of(row))
                    for offset, piece in with_offsets(row):
                        self._stores[ready[value]].append(
                            Store(operands[row].shifted(offset), piece)
                        )
                self.places[value] = place = self.products.reserve(value.width)
                self.rounds[ready[value]].append(
                    Product(operands[row].offset, weight, place.offset)
                )
                depth, width = width_of(row), value.width
                self.shapes[weight.position] = (
                    (width, depth) if weight.transposed else (depth, width)
                )
                ready[value] += 1
        for store in self.program.stores:
            self._stores[ready[store.piece.value]].append(store)

    def write(self) -> Source:
        last = len(self.rounds)
        kernels = [self._launch(f"round{n}", self._part(n, "begun - 1")) for n in range(1, last)]
        turn = [
            *block("if begun > 0:", self._part(last, "begun - 1") if last else []),
            "tl.debug_barrier()",  # The state has passed between threads through memory.
            *block("if begun < steps:", self._part(0, "begun")),
            "tl.store(position + row, begun + 1)",
        ]
        kernels.append(self._launch("turn", turn))
        entries = ["steps", "batch", "numbers", *(buffer.name for buffer in self.buffers)]
        fill = [f"tl.store(table + {i}, {name}.to(tl.int64))" for i, name in enumerate(entries)]
        body = [
            "tl.store(position + tl.program_id(0), 0)",
            *block("if tl.program_id(0) == 0:", fill),
        ]
        kernels.append(self.kernel("point", ["table", "position", *entries], entries[:2], body))
        return self.source(kernels, threads_for(self.widest // 2))

    def _part(self, number: int, step: str) -> list[str]:
        """The stores that follow a round of products."""
        self.names, self.lines = {}, []
        time = "steps - 1 - step" if self.program.reverse else "step"
        stores = []  # They come last, since no load could be moved ahead of one.
        for place, (value, width), add in self._stores[number]:
            name = self.name(value, 0, width)
            total = self.assign(f"{self.load(place, width)} + {name}") if add else name
            stores.append(self.store(place, width, total))
        return [f"step = {step}", f"at = ({time}) * batch + row", *self.lines, *stores]

    def _launch(self, name: str, lines: list[str]) -> str:
        body = [
            "row = tl.program_id(0).to(tl.int64)",
            "begun, steps, batch = tl.load(position + row), tl.load(table), tl.load(table + 1)",
            f"numbers = loops.address(table + 2, {self.real})",
            *self.head_lines(),
            *block("if row < batch:", lines),
        ]
        self.head = {}
        return self.kernel(name, ["table", "position", "operands", "products"], [], body)

    def read(self, place: Place, width: int) -> str:
        return self.widened(self.load(place, width), place.buffer)

    def pointer(self, buffer: Buffer) -> str:
        if buffer in (self.operands, self.products):
            return buffer.name
        if buffer in self._pairs:
            even, odd = map(self._from_table, self._pairs[buffer])
            return f"tl.where(step % 2 == 0, {even}, {odd})"
        return self._from_table(buffer)

    def _from_table(self, buffer: Buffer) -> str:
        self.buffers.setdefault(buffer)
        entry, dtype = 3 + list(self.buffers).index(buffer), self.real
        code = f"loops.address(table + {entry}, {self._narrow if buffer.narrow else dtype})"
        return self.once(code, buffer.name)
