"""Orders one step of a program into products and passes along a row.

A step is a series of phases. Each opens with matrix products over a block of rows, and then takes
those rows one at a time through its passes. A reduction ends a pass, since what follows needs the
whole row.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rnnlab.compiler.program import Buffer, Extent, Place, Program, Store
from rnnlab.compiler.values import Op, Piece, Row, Value, Weight, width_of, with_offsets


class Product(NamedTuple):
    result: Place
    operand: Place
    weight: Weight
    depth: int
    width: int


@dataclass
class Pass:
    width: int
    stores: list[Store] = field(default_factory=list)
    reductions: list[Value] = field(default_factory=list)


@dataclass
class Phase:
    products: list[Product] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)


class StepOrder:
    """The `phases` of a program, and where in memory each value that is never recomputed lies."""

    def __init__(self, program: Program) -> None:
        self.scratch = Buffer("scratch", Extent.ROWS)
        self._places = dict(program.given)
        self._stores = list(program.stores)
        self.values = program.values()
        products = [v for v in self.values if v.op is Op.PRODUCT and v not in program.given]

        opens: dict[Value, int] = {}  # The first phase in which a value can exist.
        for value in self.values:
            args = () if value in program.given else value.args
            opens[value] = max((opens[arg] for arg in args), default=0) + (value in products)
        self.phases = [Phase() for _ in range(1 + max(opens.values(), default=0))]

        # Work is done as late as possible, so that it shares passes.
        due = dict.fromkeys(self.values, len(self.phases) - 1)
        for product in products:
            self._places[product] = self._destination(product)
        for product in products:
            weight, row = product.detail
            operand = self._in_memory(row)
            if operand is None:
                operand = self._gather(row)
                due.update({arg: min(due[arg], opens[product] - 1) for arg in product.args})
            call = Product(self._places[product], operand, weight, width_of(row), product.width)
            self.phases[opens[product]].products.append(call)
        for value in reversed(self.values):
            if self.place_of(value) is None:
                due.update({arg: min(due[arg], due[value]) for arg in value.args})
        # But what only finishes an earlier phase's work belongs there, not in a pass of its own.
        for value in self.values:
            computed = [due[arg] for arg in value.args if self._is_computed(value, arg)]
            due[value] = min(due[value], max(opens[value], *computed)) if computed else due[value]
        self._group_into_passes(due)

    def _is_computed(self, *values: Value) -> bool:
        return all(self.place_of(v) is None and v.op is not Op.CONSTANT for v in values)

    def place_of(self, value: Value) -> Place | None:
        if value not in self._places and value.op is Op.WINDOW:
            return self._places[value.args[0]].shifted(value.detail)
        return self._places.get(value)

    def _destination(self, product: Value) -> Place:
        """A product that is to be stored whole is written there directly."""
        for store in self._stores:
            if store.piece == Piece(product, product.width) and not store.add:
                self._stores.remove(store)
                return store.place
        return self.scratch.reserve(product.width)

    def _in_memory(self, row: Row) -> Place | None:
        value, width = row[0]
        return self.place_of(value) if len(row) == 1 and value.width == width else None

    def _gather(self, row: Row) -> Place:
        """Where the pieces of `row` are stored side by side; in scratch, if nowhere else."""

        def stores_at(place: Place) -> list[Store]:
            return [Store(place.shifted(offset), piece) for offset, piece in with_offsets(row)]

        for store in self._stores:
            if set(stores_at(store.place)) <= set(self._stores):
                return store.place
        place = self.scratch.reserve(width_of(row))
        self._stores += stores_at(place)
        return place

    def _group_into_passes(self, due: dict[Value, int]) -> None:
        waits: dict[Value, int] = {}  # How many passes of its phase must end before a value exists.
        passes: dict[tuple[int, int], dict[int, Pass]] = defaultdict(dict)

        def pass_for(value: Value, wait: int, width: int) -> Pass:
            return passes[due[value], wait].setdefault(width, Pass(width))

        for value in self.values:
            args = () if self.place_of(value) else value.args
            waits[value] = max((waits[arg] for arg in args if due[arg] == due[value]), default=0)
            if args and value.op is Op.REDUCE:
                pass_for(value, waits[value], args[0].width).reductions.append(value)
                waits[value] += 1
        for store in self._stores:
            value, width = store.piece
            pass_for(value, waits[value], width).stores.append(store)
        for (phase, _), by_width in sorted(passes.items()):
            self.phases[phase].passes += by_width.values()
