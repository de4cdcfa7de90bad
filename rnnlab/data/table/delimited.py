"""Splitting CSV and TSV into rows.

DuckDB proposes the dialect, and Python's `csv` applies it: that one passes over no line, and
knows the number of each.
"""

import csv
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from rnnlab.data.table.columns import Row, clean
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


def split_rows(
    lines: Sequence[str], dialect: Dialect, quotes: bool | None, source: str
) -> list[Row]:
    """The rows that hold anything."""
    if quotes is False:
        return _split(lines, dialect, False, source)[0]
    # Many TSV files know no quoting, and a quotation mark in one would swallow the rows after it.
    may_be_plain = quotes is None and dialect.separator == "\t" and _is_rectangular(lines)
    try:
        rows, spanning = _split(lines, dialect, True, source)
    except ConfigError:
        if not may_be_plain:
            raise
        spanning = [0]
    if spanning and may_be_plain:
        log.info("%s: each line is a row, so quotation marks are text (data.quotes)", source)
        return _split(lines, dialect, False, source)[0]
    if spanning and quotes is None:
        log.info(
            "%s:%d: a quoted cell holds a line break (rows like this: %d). If these quotation "
            "marks are text, set data.quotes=false.",
            *(source, spanning[0], len(spanning)),
        )
    return rows


def _is_rectangular(lines: Sequence[str]) -> bool:
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def _split(
    lines: Sequence[str], dialect: Dialect, quotes: bool, source: str
) -> tuple[list[Row], list[int]]:
    """The rows, and the first lines of those that take several."""
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        escapechar="\\" if quotes and dialect.escape == "\\" else None,
        skipinitialspace=True,
        strict=True,
    )
    rows, spanning, start = [], [], 1
    usual_limit = csv.field_size_limit(LONGEST_LINE)
    try:
        for fields in reader:
            cells = list(map(clean, fields))
            # In a table of one column, this is how a missing value differs from an empty row.
            if any(cells) or lines[start - 1] == '""\n':
                rows.append(Row(start, cells))
            if reader.line_num > start:
                spanning.append(start)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"{source}:{start}: a quotation mark is not closed at the end of its cell ({error}). "
            "If quotation marks are text in this file, set data.quotes=false."
        ) from error
    finally:
        csv.field_size_limit(usual_limit)
    return rows, spanning
