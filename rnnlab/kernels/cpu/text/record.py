"""Where a parser puts what it reads, and the faults that stop it."""

from enum import IntEnum
from typing import Any, NamedTuple

from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.text.scan import (
    BAR,
    COMMA,
    HASH,
    LARGEST_VALUE,
    LINE_END,
    is_blank,
    read_number,
)
from rnnlab.kernels.cpu.vector import Pointer

LARGEST_KEY = 2**31 - 1
"""Stands for every key that int32 cannot hold, where keys are not hashed."""


class Fault(IntEnum):
    NONE = 0
    LABEL = 1
    PAIR = 2
    KEY_RANGE = 3
    VALUE = 4
    VALUE_RANGE = 5
    NO_BAR = 6
    IMPORTANCE = 7
    HEADER = 8


class Record(NamedTuple):
    """Vectors, as arrays in Python and as pointers in a kernel."""

    starts: Any
    """Where each row's entries begin, and where the last row's end."""
    keys: Any
    values: Any
    label_starts: Any
    labels: Any
    weights: Any
    bases: Any
    row_places: Any
    """Where in the text each row begins; the next two say the same of labels and tags."""
    label_places: Any
    tag_places: Any


@inlined
def ends_word(byte: int, mark: int) -> bool:
    return is_blank(byte) | (byte == LINE_END) | (byte == mark)


@helper
def read_labels(text: Pointer, at: int, out: Record, row: int) -> tuple[Fault, int]:
    """One number, or several between commas."""
    while True:
        label, end = read_number(text, at)
        if end == at or not (ends_word(text[end], HASH) or text[end] in (COMMA, BAR)):
            return Fault.LABEL, at
        if abs(label) > LARGEST_VALUE:
            return Fault.VALUE_RANGE, at
        count = out.label_starts[row + 1]
        out.labels[count], out.label_places[count] = label, at
        out.label_starts[row + 1] = count + 1
        if text[end] != COMMA:
            return Fault.NONE, end
        at = end + 1
