"""Which columns of a table tell the time, and what time they tell."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from rnnlab.data.table import Column, Table
from rnnlab.data.table.columns import MISSING, are_missing, listing
from rnnlab.data.table.dates import Dates, is_date, is_time_of_day, read_dates
from rnnlab.data.table.numbers import Decimal, is_numeric, read_numbers
from rnnlab.registry import ConfigError

_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_NAMES = (
    *("date", "datetime", "timestamp", "ds", "time", "step", "period", "year", "quarter"),
    *("month", "week", "day", "hour", "minute", "second", "timestep", "time_step", "t", "index"),
)
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)?")
_WITH_YEAR = re.compile(r"(?=.{7,30}\Z)(.*\D)?(19|20)\d\d(\D.*)?")
_YEAR_OR_UNIX = re.compile(r"(1[7-9]|20)\d\d|1\d{9}(\d{3})?")
_SAMPLE = 20


def find_time_columns(table: Table, free: Sequence[Column]) -> list[Column]:
    """Dates, with any times of day; else the parts of a date; else numbers under a time's name."""
    dates = [column for column in free if _mostly(column, is_date)]
    dates = dates or [c for c in free if len(table.columns) > 1 and _holds_compact_dates(c)]
    if dates:
        clocks = [column for column in free if _mostly(column, is_time_of_day)]
        hours = [column for column in table.named("hour") if column in free]
        repeats = len(set(dates[0].cells)) < len(table)
        return dates[:1] + ([] if ":" in dates[0].cells[0] else (clocks or hours * repeats)[:1])
    parts: list[Column] = []
    for name in _PARTS:
        if not (named := [column for column in table.named(name) if column in free]):
            break
        parts.append(named[0])
    if len(parts) > 1:
        return parts
    named = [column for name in TIME_NAMES for column in table.named(name) if column in free]
    counters = [column for column in free if not column.name and counts_rows(column)]
    counters += [column for column in free if column.position == 0 and _counts_time(column)]
    # Dates in a spelling that is not known must not pass for notes: the rows may run backwards.
    unread = [c for c in free if not is_numeric(c, MISSING) and _varies_with_year(c)]
    return (named + counters + unread)[:1] if len(table.columns) > 1 else []


def counts_rows(column: Column) -> bool:
    first = column.cells[0]
    return first in ("0", "1") and all(
        cell == str(number) for number, cell in enumerate(column.cells, int(first))
    )


def read_times(
    table: Table, columns: Sequence[Column], format: str | None, usual: str | None, decimal: Decimal
) -> tuple[Sequence[str], Dates | np.ndarray]:
    """Each row's time as text, and as a date or a number."""
    for column in columns:
        for row in np.flatnonzero(are_missing(column.cells, MISSING))[:1]:
            raise ConfigError(
                f"{table.at(row)}: this row has no time in {column}. Remove it if it is no "
                "data, or set data.time_column=[] to take the rows as they come."
            )
    rows = zip(*(column.cells for column in columns), strict=True)
    cells: Sequence[str]
    if format is not None:
        cells = [" ".join(row) for row in rows]
    elif len(columns) == 1 and all(map(_COMPACT_DATE.fullmatch, columns[0].cells)):
        cells = [_COMPACT_DATE.sub(r"\1-\2-\3", cell).rstrip("-") for cell in columns[0].cells]
    elif len(columns) == 1 and is_numeric(columns[0], MISSING):
        return columns[0].cells, read_numbers(table, columns[0], decimal, ())
    elif len(columns) == 1:
        cells = columns[0].cells
    elif len(columns) > len(_PARTS):
        raise ConfigError(f"data.time_column: at most a column for each of {listing(_PARTS)}")
    else:
        date_parts = 3 if is_numeric(columns[0], MISSING) else 1
        date_parts = 1 if _COMPACT_DATE.fullmatch(columns[0].cells[0]) else date_parts
        cells = [_join(row[:date_parts], row[date_parts:]) for row in rows]
    return cells, read_dates(table, cells, format, usual)


def _counts_time(column: Column) -> bool:
    """Years or Unix times, evenly spaced."""
    if not all(map(_YEAR_OR_UNIX.fullmatch, column.cells)):
        return False
    distances = set(np.diff(list(map(int, column.cells))))
    return distances in ({1}, {-1}) or (len(distances - {0}) == 1 and len(column.cells[0]) > 4)


def _holds_compact_dates(column: Column) -> bool:
    return all(len(cell) == 8 and _COMPACT_DATE.fullmatch(cell) for cell in column.cells)


def _varies_with_year(column: Column) -> bool:
    return len(set(column.cells)) > 1 and all(map(_WITH_YEAR.fullmatch, column.cells))


def _join(date: Sequence[str], clock: Sequence[str]) -> str:
    if clock and clock[0].isdigit():
        clock = [part.zfill(2) for part in (*clock, "0")[:3]]
    return f"{'-'.join(date)} {':'.join(clock)}".strip()


def _mostly(column: Column, test: Callable[[str], bool]) -> bool:
    cells = column.cells[:: len(column.cells) // _SAMPLE + 1]
    return sum(map(test, cells)) > len(cells) / 2
