"""Columns of numbers, with either decimal mark."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import Literal

import numpy as np

from rnnlab.data.table.columns import Column, Table, are_missing, show
from rnnlab.registry import ConfigError

Decimal = Literal["point", "comma"]

_SAMPLE = 1000
_LARGEST = float(np.finfo(np.float32).max)
_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"


class _Spelling:
    def __init__(self, mark: str, grouping: str) -> None:
        whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_GAPS}]\d{{3}})+)"
        self.pattern = re.compile(
            rf"[-+\N{{MINUS SIGN}}]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?"
        )
        self._plain = str.maketrans(f"{mark}\N{MINUS SIGN}", ".-", grouping + _GAPS)
        # With only these, `float` takes a cell exactly if the pattern does.
        self._usual = b"-+0123456789eE" + b"." * (mark == ".")

    def value(self, cell: str) -> float:
        """NaN if it is no number."""
        return float(cell.translate(self._plain)) if self.pattern.fullmatch(cell) else math.nan

    def values(self, cells: Sequence[str]) -> np.ndarray:
        if not "".join(cells).encode(errors="replace").translate(None, self._usual):
            with suppress(ValueError):
                return np.fromiter(map(float, cells), np.float64, len(cells))
        return np.fromiter(map(cache(self.value), cells), np.float64, len(cells))


_SPELLINGS: dict[Decimal, _Spelling] = {"point": _Spelling(".", ","), "comma": _Spelling(",", ".")}


def _marks(cell: str) -> list[Decimal]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.pattern.fullmatch(cell)]


def is_number(cell: str) -> bool:
    return bool(_marks(cell))


def is_numeric(column: Column, missing: Collection[str]) -> bool:
    """A few numbers are enough, so that faulty cells are reported and hide no column."""
    cells = _sample(column.cells)
    if are_missing(cells, missing).any():  # The sample may have passed over all that is there.
        cells = _sample(list(compress(column.cells, ~are_missing(column.cells, missing))))
    return sum(map(is_number, cells)) > 0.2 * len(cells)


def _sample(cells: Sequence[str]) -> Sequence[str]:
    return cells[:: len(cells) // _SAMPLE + 1]


def decimal_mark(table: Table, columns: Sequence[Column], usual: Decimal | None) -> Decimal | None:
    """The mark that the numbers show, or else `usual`. One like 1,234 shows nothing."""
    doubtful: tuple[int, str] | None = None
    for column in columns:
        for row, cell in enumerate(column.cells):
            if "," in cell or "." in cell:
                if len(marks := _marks(cell)) == 1:
                    return marks[0]
                if marks and not doubtful:
                    doubtful = row, cell
    if usual or not doubtful:
        return usual
    row, cell = doubtful
    # Semicolons divide the cells where the comma is the decimal mark.
    if ("," in cell) == (table.separator == ";"):
        return "comma" if "," in cell else "point"
    raise ConfigError(
        f"{table.at(row)}: {show(cell)} is ambiguous: its mark may divide thousands or start "
        "decimals. Name the decimal mark with data.decimal=point or data.decimal=comma."
    )


def read_numbers(
    table: Table, column: Column, decimal: Decimal, missing: Collection[str]
) -> np.ndarray:
    """float64, with NaN for a missing value."""
    spelling = _SPELLINGS[decimal]
    is_given = ~are_missing(column.cells, missing)
    cells = column.cells if is_given.all() else list(compress(column.cells, is_given))
    found = spelling.values(cells)
    for faulty in np.flatnonzero(~(np.abs(found) < _LARGEST))[:1]:
        raise ConfigError(
            f"{table.at(column.cells.index(cells[faulty]))}: {show(cells[faulty])} in {column} is "
            f"not a finite number with a decimal {decimal} (data.decimal). If it stands for no "
            "value, list it in data.missing_values; to leave the column out, set data.columns."
        )
    numbers = np.full(len(table), math.nan)
    numbers[is_given] = found
    codes = [float(code) for code in missing if re.fullmatch(r"-?\d+(\.\d+)?", code)]
    return np.where(np.isin(numbers, codes), np.nan, numbers)  # -999, also as -999.0
