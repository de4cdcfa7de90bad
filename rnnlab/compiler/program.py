"""A loop as a back end sees it: buffers, the values that they hold, and the values to store."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.values import Piece, Row, Value, needed_for, width_of, with_offsets

# Vectors in a shared buffer start on a cache line, in float32 and so in float64.
ALIGNMENT = 16
# Compile time grows with the number of values.
MAX_VALUES = 1000


def aligned_width(width: int) -> int:
    return -(-width // ALIGNMENT) * ALIGNMENT


class Extent(Enum):
    SEQUENCE = auto()  # [time, batch, width]
    ROWS = auto()  # [batch, width]
    SHARED = auto()  # [width]


@dataclass(eq=False)
class Buffer:
    name: str
    extent: Extent
    width: int = 0
    narrow: bool = False
    """Whether it holds the 16-bit floats of autocast."""

    def reserve(self, width: int) -> "Place":
        """Room for `width` more values in each row."""
        place = Place(self, self.width)
        self.width += aligned_width(width)
        return place


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0

    def shifted(self, distance: int) -> "Place":
        return Place(self.buffer, self.offset + distance)


class Store(NamedTuple):
    place: Place
    piece: Piece
    add: bool = False


@dataclass
class Program:
    """At each step: compute and write the `stores`, then let each pair in `swaps` trade places."""

    name: str
    reverse: bool = False
    given: dict[Value, Place] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    swaps: list[tuple[Buffer, Buffer]] = field(default_factory=list)

    def values(self) -> list[Value]:
        """All that a step reads or computes, arguments first."""
        values = needed_for((store.piece.value for store in self.stores), self.given)
        if len(values) > MAX_VALUES:
            raise CompileError(f"the loop's body has more than {MAX_VALUES} operations")
        return values

    @property
    def state_of(self) -> dict[Buffer, Buffer]:
        """For both buffers of each swap, the first."""
        return {buffer: pair[0] for pair in self.swaps for buffer in pair}

    def store(self, row: Row, place: Place, add: bool = False) -> None:
        for offset, piece in with_offsets(row):
            self.stores.append(Store(place.shifted(offset), piece, add))

    def store_in_new(self, row: Row, name: str, extent: Extent, add: bool = False) -> Buffer:
        buffer = Buffer(name, extent, width_of(row))
        self.store(row, Place(buffer), add)
        return buffer
