"""Reading LIBSVM and Vowpal Wabbit text, a block at a time."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch

from rnnlab.data.labels import MOST_CLASSES, LabelSummary
from rnnlab.kernels.cpu.text import Block, Fault, Record, parse_block
from rnnlab.registry import ConfigError

Format = Literal["libsvm", "vw"]

_MOST_THREADS = 8  # one thread decodes for all of them
_SHOWN = 40
_CAUSES = {
    Fault.LABEL: "a label must be a number, or numbers between commas; got {}",
    Fault.PAIR: "expected KEY:VALUE, with a whole key of 0 or more; got {}",
    Fault.KEY_RANGE: "the key of {} does not fit in 64 bits",
    Fault.VALUE: "the value of {} is not a finite number",
    Fault.VALUE_RANGE: "{} is too large for float32",
    Fault.NO_BAR: "a line of Vowpal Wabbit needs a | before its features; this one starts with {}",
    Fault.IMPORTANCE: "an importance weight must not be negative; got {}",
    Fault.HEADER: "expected at most a label, an importance and a base before the |, and a tag "
    "that touches it or starts with '; got {}",
}
_FIRST_ROW = re.compile(r"^[ \t]*[^#\s][^\n]*", re.MULTILINE)
_LABEL, _TAG = re.compile(rb"[^\s,#|]*"), re.compile(rb"[^ \t\n|]*")


class Piece(NamedTuple):
    """The rows of one block of text."""

    record: Record
    text: bytes
    first_line: int

    def line_of(self, row: int) -> int:
        return self.first_line + self.text.count(b"\n", 0, self.record.row_places[row])

    def tags(self) -> list[str]:
        return [self.word(_TAG, at) if at >= 0 else "" for at in self.record.tag_places.tolist()]

    def word(self, pattern: re.Pattern[bytes], at: int) -> str:
        return match[0].decode() if (match := pattern.match(self.text, at)) else ""


@dataclass
class Summary:
    """What is known of a file without another pass over it."""

    labels: LabelSummary = field(default_factory=LabelSummary)
    largest_key: int = 0
    largest_value: float = 0.0

    def add(self, piece: Piece) -> None:
        record, labels = piece.record, self.labels
        self.largest_key = int(record.keys.max(initial=self.largest_key))
        extremes = record.values.max(initial=0), -record.values.min(initial=0)
        self.largest_value = max(self.largest_value, *map(float, extremes))
        labels.total_weight += float(record.weights.sum(dtype=np.float64))
        labels.has_weights |= bool((record.weights != 1).any())
        labels.has_bases |= bool(record.bases.any())
        counts = np.diff(record.label_starts)
        if labels.unlabelled_line is None and not counts.all():
            labels.unlabelled_line = piece.line_of(int(counts.argmin()))
        if labels.multiple_line is None and (counts > 1).any():
            labels.multiple_line = piece.line_of(int((counts > 1).argmax()))
        if len(labels.spellings) <= MOST_CLASSES:
            values, firsts = np.unique(record.labels, return_index=True)
            for value, at in zip(
                values.tolist(), record.label_places[firsts].tolist(), strict=True
            ):
                if value not in labels.spellings and len(labels.spellings) <= MOST_CLASSES:
                    labels.spellings[value] = piece.word(_LABEL, at)


def detect_format(blocks: Iterable[str]) -> Format:
    """Vowpal Wabbit's if the first row has a `|` outside a comment."""
    first = next(filter(None, map(_FIRST_ROW.search, blocks)), None)
    return "vw" if first and "|" in re.split(r"\s#", first[0])[0] else "libsvm"


def parse(
    blocks: Iterable[str], source: Path | str, format: Format, hash_bits: int | None
) -> Iterator[Piece]:
    """The rows of `blocks`, in order. Without `hash_bits`, keys stay as they are."""
    line = 1
    for text, block in _parse_ahead(blocks, format, (1 << (hash_bits or 0)) - 1):
        if block.fault:
            cause = _CAUSES[block.fault].format(repr(_word_around(text, block.place)))
            raise ConfigError(f"{source}:{line + block.lines}: {cause}")
        yield Piece(block.record, text, line)
        line += block.lines


def _parse_ahead(blocks: Iterable[str], format: Format, mask: int) -> Iterator[tuple[bytes, Block]]:
    """Other threads parse while this one reads on, and while its caller uses the result."""
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    waiting: deque[tuple[bytes, Future[Block]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for text in map(str.encode, blocks):
            waiting.append((text, pool.submit(parse_block, text, format == "vw", mask)))
            if len(waiting) > 2 * threads:
                text, future = waiting.popleft()
                yield text, future.result()
        yield from ((text, future.result()) for text, future in waiting)


def _word_around(text: bytes, place: int) -> str:
    start = max(text.rfind(blank, 0, place) for blank in (b" ", b"\t", b"\n")) + 1
    word = text[start : text.index(b"\n", place)].split(maxsplit=1)[:1]
    shown = b"".join(word).decode()
    return shown if len(shown) <= _SHOWN else f"{shown[:_SHOWN]}..."
