"""From a table, wide or long, to series on one timeline."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rnnlab.data.distinct import number_distinct
from rnnlab.data.table import Column, ColumnKey, Table
from rnnlab.data.table.columns import listing, show
from rnnlab.data.table.numbers import is_numeric
from rnnlab.data.time_columns import TIME_NAMES, counts_rows
from rnnlab.data.timeline import Timeline
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

ID_NAMES = ("id", "unique_id", "series", "series_id", "item_id")
_MAY_BE_QUANTITIES = ("t", "index")  # such as a temperature or a price index
_ROWS_PER_SERIES = 4  # at least, for a column to pass for the series' names unasked
_MOST_STEPS_PER_ROW = 100


class Series(NamedTuple):
    group: tuple[str, ...]
    """Its cells in `data.series_column`. Empty in a wide table."""
    column: ColumnKey
    start: int
    """The step of its first value."""
    values: np.ndarray
    """NaN where one is missing."""

    @property
    def end(self) -> int:
        return self.start + len(self.values)

    def __str__(self) -> str:
        column = self.column if isinstance(self.column, str) else f"column {self.column}"
        return ", ".join([*self.group, column])


class Panel(NamedTuple):
    """A table's series: for each group, in the file's order, one for each column."""

    source: str
    series: list[Series]
    timeline: Timeline
    time_names: list[str]
    """None, one, or those of a date and a time of day."""
    other_names: list[str]
    """Of the columns that name the series, then of those that hold the values."""

    @property
    def length(self) -> int:
        return max(series.end for series in self.series)

    def time_cells(self, steps: np.ndarray) -> list[list[str]]:
        """For each step, a cell for each of `time_names`."""
        times, count = self.timeline.spell(steps), len(self.time_names)
        return [[*time.split(), "00:00:00"][:2] if count == 2 else [time] * count for time in times]


def find_series_columns(
    table: Table, free: Sequence[Column], steps: np.ndarray | None, missing: Collection[str]
) -> list[Column]:
    """The column that tells a long table's series apart, if there plainly is one."""
    candidates = [column for column in table.named(*ID_NAMES) if column in free]
    if steps is not None and len(np.unique(steps)) < 0.75 * len(table):
        candidates += [column for column in free if not is_numeric(column, missing)]
    for column in candidates:
        owners, names = number_distinct(column.cells)
        if len(names) * _ROWS_PER_SERIES <= len(table) and (
            steps is None or np.diff(np.sort(steps * len(names) + owners)).all()
        ):
            return [column]
    return []


def find_value_columns(
    table: Table, free: Sequence[Column], has_time: bool, missing: Collection[str]
) -> list[Column]:
    """Those that hold numbers, other than row numbers and parts of dates."""
    numeric = [column for column in free if is_numeric(column, missing)]
    calendar = table.named(*(set(TIME_NAMES) - set(_MAY_BE_QUANTITIES))) * has_time
    numbering = ("", "no", *ID_NAMES, *_MAY_BE_QUANTITIES)
    counting = [c for c in numeric if c.name.casefold() in numbering and counts_rows(c)]
    others = {*calendar, *counting}
    chosen = [column for column in numeric if column not in others] or numeric
    if not chosen:
        raise ConfigError(
            f"{table.source}: no column holds numbers to forecast; the columns are "
            f"{listing(table.columns)}. Set data.columns, or data.separator."
        )
    if left_out := sorted(set(free) - set(chosen), key=lambda column: column.position):
        log.info("%s: not forecast (data.columns): %s", table.source, listing(left_out))
    return chosen


def gather_series(
    table: Table,
    names: Sequence[Column],
    values: Mapping[ColumnKey, np.ndarray],
    steps: np.ndarray | None,
) -> list[Series]:
    """Without `steps`, the rows of each group are consecutive, and all groups end together."""
    labels = zip(*(column.cells for column in names), strict=True) if names else [()] * len(table)
    owners, groups = number_distinct(labels)
    sizes = np.bincount(owners)
    members, longest = np.split(owners.argsort(kind="stable"), sizes.cumsum()[:-1]), sizes.max()
    series, unsorted, absent = [], False, 0
    for group, rows in zip(groups, members, strict=True):
        own = np.arange(longest - len(rows), longest) if steps is None else steps[rows]
        _refuse_repeats(table, rows, own)
        start, length = int(own.min()), int(np.ptp(own)) + 1
        unsorted |= bool((np.diff(own) < 0).any())
        if (absent := absent + length - len(rows)) > _MOST_STEPS_PER_ROW * len(table):
            raise ConfigError(f"{table.source}: nearly all steps of its series are missing")
        for key, column in values.items():
            series.append(Series(group, key, start, np.full(length, np.nan)))
            series[-1].values[own - start] = column[rows]
    if unsorted:
        log.info("%s: the rows do not run from oldest to newest, and were sorted", table.source)
    if gaps := sum(int(np.isnan(each.values).sum()) for each in series):
        log.info(
            "%s: missing values, which no loss or score counts: %d (steps with no row: %d)",
            *(table.source, gaps, absent),
        )
    return series


def _refuse_repeats(table: Table, rows: np.ndarray, steps: np.ndarray) -> None:
    order = steps.argsort(kind="stable")
    for place in np.flatnonzero(np.diff(steps[order]) == 0)[:1]:
        first, second = rows[order[place : place + 2]]
        cells = listing((show(column.cells[second]) for column in table.columns), 4)
        raise ConfigError(
            f"{table.at(second)}: this row ({cells}) has the same time as line "
            f"{table.lines[first]}. If the file holds several series, set data.series_column; if "
            "the time takes several columns, data.time_column=[date,time]; to take the rows as "
            "they come, data.time_column=[]."
        )
