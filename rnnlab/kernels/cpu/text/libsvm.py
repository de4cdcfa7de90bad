"""A line of LIBSVM or SVMlight: `LABEL[,LABEL...] [qid:N] KEY:VALUE ... [# comment]`."""

from numba import types

from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.text.hashing import hash_key
from rnnlab.kernels.cpu.text.record import LARGEST_KEY, Fault, Record, ends_word, read_labels
from rnnlab.kernels.cpu.text.scan import (
    COLON,
    HASH,
    LARGEST_VALUE,
    LINE_END,
    is_digit,
    read_number,
    read_whole,
    skip_blanks,
)
from rnnlab.kernels.cpu.vector import Pointer

_Q, _I, _D = b"qid"


@helper
def read_libsvm_line(text: Pointer, at: int, mask: int, out: Record, row: int) -> tuple[Fault, int]:
    """Keys are hashed and cut to `mask`, unless that is zero."""
    end = at
    while not ends_word(text[end], HASH) and text[end] != COLON:
        end += 1
    if text[end] != COLON:  # a row may have no label
        fault, at = read_labels(text, at, out, row)
        if fault != Fault.NONE:
            return fault, at
    at = skip_blanks(text, _skip_query(text, skip_blanks(text, at)))
    entry = out.starts[row]
    while text[at] != LINE_END and text[at] != HASH:
        key, colon = read_whole(text, at)
        if colon == at or text[colon] != COLON:
            return Fault.KEY_RANGE if is_digit(text[colon]) else Fault.PAIR, at
        value, end = read_number(text, colon + 1)
        if end == colon + 1 or not ends_word(text[end], HASH):
            return Fault.VALUE, at
        if abs(value) > LARGEST_VALUE:
            return Fault.VALUE_RANGE, at
        plain = types.int64(min(key, types.uint64(LARGEST_KEY)))
        out.keys[entry] = hash_key(key) & mask if mask else plain
        out.values[entry] = value
        entry += 1
        at = skip_blanks(text, end)
    out.starts[row + 1] = entry
    return Fault.NONE, at


@helper
def _skip_query(text: Pointer, at: int) -> int:
    if text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == COLON:
        while not ends_word(text[at], HASH):
            at += 1
    return at
