"""Parsing many lines in one call."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.text.libsvm import read_libsvm_line
from rnnlab.kernels.cpu.text.record import Fault, Record
from rnnlab.kernels.cpu.text.scan import HASH, LINE_END, skip_blanks
from rnnlab.kernels.cpu.text.vowpal import read_vowpal_line
from rnnlab.kernels.cpu.vector import Pointer, pointer_to


class Block(NamedTuple):
    record: Record
    """The rows before the fault, if there is one."""
    lines: int
    """How many were read, the faulty one not counted."""
    fault: Fault
    place: int


def parse_block(text: bytes, is_vowpal: bool, mask: int) -> Block:
    """The rows of `text`, which ends with a line feed. It releases the GIL while it works."""
    if not text.endswith(b"\n"):
        raise ValueError("A block must end with a line feed")
    data = np.frombuffer(text, np.uint8)
    most_rows = np.count_nonzero(data == LINE_END)
    most_words = len(text) // 2  # the pages that stay untouched cost nothing
    out = Record(
        starts=np.zeros(most_rows + 1, np.int64),
        keys=np.empty(most_words, np.int32),
        values=np.empty(most_words, np.float32),
        label_starts=np.zeros(most_rows + 1, np.int64),
        labels=np.empty(most_words, np.float64),
        weights=np.ones(most_rows, np.float32),
        bases=np.zeros(most_rows, np.float32),
        row_places=np.empty(most_rows, np.int64),
        label_places=np.empty(most_words, np.int64),
        tag_places=np.full(most_rows, -1, np.int64),
    )
    report = torch.zeros(4, dtype=torch.int64)
    kernel = _VOWPAL if is_vowpal else _LIBSVM
    kernel(data.ctypes.data, len(text), mask, report, *map(torch.from_numpy, out))
    rows, lines, fault, place = report.tolist()
    entries, labels = out.starts[rows], out.label_starts[rows]
    lengths = rows + 1, entries, entries, rows + 1, labels, rows, rows, rows, labels, rows
    record = Record(*(array[:length] for array, length in zip(out, lengths, strict=True)))
    return Block(record, lines, Fault(fault), place)


@inlined
def _read_lines(
    read_line: Callable[..., Any],
    comment: int,
    address: int,
    length: int,
    mask: int,
    report: Pointer,
    out: Record,
) -> None:
    text = pointer_to(types.uint8, address)
    at, row, line = 0, 0, 0
    while at < length:
        at = skip_blanks(text, at)
        if text[at] != LINE_END and text[at] != comment:
            out.row_places[row] = at
            out.starts[row + 1], out.label_starts[row + 1] = out.starts[row], out.label_starts[row]
            fault, at = read_line(text, at, mask, out, row)
            if fault != Fault.NONE:
                report[2], report[3] = fault.value, at
                break
            row += 1
        while text[at] != LINE_END:
            at += 1
        at, line = at + 1, line + 1
    report[0], report[1] = row, line


def read_libsvm(
    part: int, parts: int, address: int, length: int, mask: int, report: Pointer, *out: Pointer
) -> None:
    _read_lines(read_libsvm_line, HASH, address, length, mask, report, Record(*out))


def read_vowpal(
    part: int, parts: int, address: int, length: int, mask: int, report: Pointer, *out: Pointer
) -> None:
    _read_lines(read_vowpal_line, LINE_END, address, length, mask, report, Record(*out))


_LIBSVM, _VOWPAL = Kernel.of(read_libsvm), Kernel.of(read_vowpal)
