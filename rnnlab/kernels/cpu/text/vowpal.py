"""A line of Vowpal Wabbit: `[LABEL [IMPORTANCE [BASE]]] ['TAG]|NAMESPACE[:SCALE] NAME[:VALUE]...`.

Features get the keys that Vowpal Wabbit gives them.
"""

from numba import types

from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.text.hashing import hash_name
from rnnlab.kernels.cpu.text.record import Fault, Record, ends_word, read_labels
from rnnlab.kernels.cpu.text.scan import (
    BAR,
    COLON,
    LARGEST_VALUE,
    LINE_END,
    MINUS,
    PLUS,
    POINT,
    QUOTE,
    is_digit,
    read_number,
    skip_blanks,
)
from rnnlab.kernels.cpu.vector import Pointer

_NOT_NUMBERS = tuple(int.from_bytes(word) for word in (b"nan", b"inf", b"infinity"))


@helper
def read_vowpal_line(text: Pointer, at: int, mask: int, out: Record, row: int) -> tuple[Fault, int]:
    fault, at = _read_header(text, at, out, row)
    while fault == Fault.NONE and text[at] == BAR:
        fault, at = _read_namespace(text, at + 1, mask, out, row)
    return fault, at


@helper
def _read_header(text: Pointer, at: int, out: Record, row: int) -> tuple[Fault, int]:
    bar = at
    while text[bar] != BAR:
        if text[bar] == LINE_END:
            return Fault.NO_BAR, at
        bar += 1
    field = 0
    while at < bar:
        end = at
        while not ends_word(text[end], BAR):
            end += 1
        following = skip_blanks(text, end)
        number, stop = read_number(text, at)
        if end == bar or (following == bar and text[at] == QUOTE):
            out.tag_places[row] = at + (text[at] == QUOTE)
        elif field == 0:
            if read_labels(text, at, out, row) != (Fault.NONE, end):
                return Fault.LABEL, at
        elif field > 2 or stop != end:
            return Fault.HEADER, at
        elif abs(number) > LARGEST_VALUE:
            return Fault.VALUE_RANGE, at
        elif field == 2:
            out.bases[row] = number
        elif number < 0:
            return Fault.IMPORTANCE, at
        else:
            out.weights[row] = number
        at, field = following, field + 1
    return Fault.NONE, bar


@helper
def _read_namespace(text: Pointer, at: int, mask: int, out: Record, row: int) -> tuple[Fault, int]:
    end = _end_of_name(text, at)
    namespace, scale = hash_name(text, at, end, 0), 1.0
    if text[end] == COLON:
        scale, stop = read_number(text, end + 1)
        if stop == end + 1 or not ends_word(text[stop], BAR):
            return Fault.VALUE, at
        end = stop
    at, entry, nameless = skip_blanks(text, end), out.starts[row + 1], 0
    while text[at] != LINE_END and text[at] != BAR:
        end = _end_of_name(text, at)
        key, value, is_nameless = hash_name(text, at, end, namespace), scale, end == at
        if text[end] == COLON:
            start = end + 1
            number, end = read_number(text, start)
            if end > start and ends_word(text[end], BAR):
                value = scale * number
                if is_nameless:
                    key, nameless = namespace + nameless, nameless + 1
            elif _starts_word(text, start):  # `colour:red` is a feature of its own
                while not ends_word(text[end], BAR):
                    end += 1
                key = hash_name(text, start, end, key)
            else:
                return Fault.VALUE, at
        if not abs(value) <= LARGEST_VALUE:
            return Fault.VALUE_RANGE, at
        if value != 0:
            out.keys[entry], out.values[entry] = key & mask, value
            entry += 1
        at = skip_blanks(text, end)
    out.starts[row + 1] = entry
    return Fault.NONE, at


@inlined
def _end_of_name(text: Pointer, at: int) -> int:
    while not ends_word(text[at], BAR) and text[at] != COLON:
        at += 1
    return at


@helper
def _starts_word(text: Pointer, at: int) -> bool:
    """Whether a value is a word, as opposed to a broken number such as `1,5`, `nan` or `inf`."""
    if ends_word(text[at], BAR) or is_digit(text[at]) or text[at] in (PLUS, MINUS, POINT):
        return False
    spelling = 0
    for place in range(at, at + 9):
        if ends_word(text[place], BAR):
            return spelling not in _NOT_NUMBERS
        spelling = spelling << 8 | types.int64(text[place]) | 0x20  # in lower case
    return True
