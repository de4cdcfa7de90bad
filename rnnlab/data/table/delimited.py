"""Splitting CSV and TSV into rows.

DuckDB proposes the dialect, and Python's `csv` applies it: that one passes over no line, and
knows the number of each.
"""

import csv
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rnnlab.data.table.columns import Row, clean, listing
from rnnlab.data.table.sniff import Dialect
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

LONGEST_LINE = 1 << 20
_TAB_SPELLINGS = ("tab", "\\t")


@dataclass(frozen=True)
class Layout:
    """The keys of a config that settle how a table is read. `None` leaves one to the file."""

    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    quotes: bool | None = None

    def __post_init__(self) -> None:
        if self.separator in _TAB_SPELLINGS:
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ConfigError(f"data.separator: one character, or tab; got {self.separator!r}")
        if self.skip_rows < 0:
            raise ConfigError(f"data.skip_rows: must not be negative, got {self.skip_rows}")


class _Reading(NamedTuple):
    rows: list[Row]
    spanning: list[int]
    """The first lines of the rows that take several."""
    empty: list[int]


def split_rows(
    lines: Sequence[str], dialect: Dialect, quotes: bool | None, source: str
) -> list[Row]:
    """The rows that hold anything."""
    # Many TSV files know no quoting, and a quotation mark in one would swallow the rows after it.
    may_be_plain = quotes is None and dialect.separator == "\t" and _is_rectangular(lines)
    reading = None
    try:
        reading = _split(lines, dialect, quotes is not False, source)
    except ConfigError:
        if not may_be_plain:
            raise
    if reading is None or (reading.spanning and may_be_plain):
        log.info("%s: each line is a row, so quotation marks are text (data.quotes)", source)
        reading = _split(lines, dialect, False, source)
    rows, spanning, empty = reading
    if spanning and quotes is None:
        log.info(
            "%s: quoted cells hold line breaks, from the lines %s. If their quotation marks are "
            "text, set data.quotes=false.",
            *(source, listing(spanning, 3)),
        )
    if inner := [line for line in empty if rows and rows[0].line < line < rows[-1].line]:
        log.info("%s: passed over the empty lines %s", source, listing(inner, 3))
    return rows


def _is_rectangular(lines: Sequence[str]) -> bool:
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def _split(lines: Sequence[str], dialect: Dialect, quotes: bool, source: str) -> _Reading:
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        escapechar="\\" if quotes and dialect.escape == "\\" else None,
        skipinitialspace=True,
        strict=True,
    )
    reading, start = _Reading([], [], []), 1
    strip_cell: Any = str.strip if all(map(str.isascii, lines)) else clean
    usual_limit = csv.field_size_limit(LONGEST_LINE)
    try:
        for fields in reader:
            cells = list(map(strip_cell, fields))
            # In a table of one column, this is how a missing value differs from an empty row.
            if any(cells) or lines[start - 1] == '""\n':
                reading.rows.append(Row(start, cells))
            else:
                reading.empty.append(start)
            if reader.line_num > start:
                reading.spanning.append(start)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{source}:{start}: a quotation mark is not closed at the end of its cell ({error}). "
            "If quotation marks are text in this file, set data.quotes=false."
        ) from error
    finally:
        csv.field_size_limit(usual_limit)
    return reading
