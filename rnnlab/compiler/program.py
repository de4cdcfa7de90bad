"""A loop as a back end sees it: buffers, the values that they hold, and the values to store."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from rnnlab.compiler.values import Piece, Row, Value, width_of, with_offsets

# Vectors in a shared buffer start on a cache line, in float32 and so in float64.
ALIGNMENT = 16


class Extent(Enum):
    SEQUENCE = auto()  # [time, batch, width]
    ROWS = auto()  # [batch, width]
    SHARED = auto()  # [width]


@dataclass(eq=False)
class Buffer:
    name: str
    extent: Extent
    width: int = 0

    def reserve(self, width: int) -> "Place":
        """Room for `width` more values in each row."""
        place = Place(self, self.width)
        self.width += -(-width // ALIGNMENT) * ALIGNMENT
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

    def store(self, row: Row, place: Place, add: bool = False) -> None:
        for offset, piece in with_offsets(row):
            self.stores.append(Store(place.shifted(offset), piece, add))

    def store_in_new(self, row: Row, name: str, extent: Extent, add: bool = False) -> Buffer:
        buffer = Buffer(name, extent, width_of(row))
        self.store(row, Place(buffer), add)
        return buffer
