"""The keys that say how a table holds series, and reading it by them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnlab.data.generated import demand
from rnnlab.data.series import (
    ID_NAMES,
    Panel,
    find_series_columns,
    find_value_columns,
    gather_series,
)
from rnnlab.data.table import Column, ColumnKey, Table
from rnnlab.data.table.columns import MISSING, as_keys
from rnnlab.data.table.numbers import Decimal, decimal_mark, is_numeric, read_numbers
from rnnlab.data.tabular import TabularData
from rnnlab.data.time_columns import TIME_NAMES, find_time_columns, read_times
from rnnlab.data.timeline import Timeline
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)


class SeriesTableData(TabularData):
    def __init__(
        self,
        columns: str | int | list[str | int] | None = None,
        time_column: str | int | list[str | int] | None = None,
        series_column: str | int | list[str | int] | None = None,
        date_format: str | None = None,
        decimal: Decimal | None = None,
        missing_values: list[str | float] | None = None,
        fill_gaps: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if columns is not None and not as_keys(columns):
            raise ConfigError("data.columns: name at least one, or null for all that hold numbers")
        self.columns, self.time_column, self.series_column = columns, time_column, series_column
        self.date_format, self.decimal, self.fill_gaps = date_format, decimal, fill_gaps
        self._missing = MISSING | {str(value).casefold() for value in missing_values or ()}
        self._spellings: dict[str, Any] = {}  # the training file's, which settle another's doubts

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"spellings": self._spellings}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._spellings = state_dict["spellings"]

    def read_panel(self, path: Path | None) -> Panel:
        """The first file that is read counts as the training file."""
        roles = "columns", "time_column", "series_column"
        likely = [*TIME_NAMES, *ID_NAMES, *(k for r in roles for k in as_keys(getattr(self, r)))]
        table = (
            Table.of("generated data", demand()) if path is None else self._read_table(path, likely)
        )
        values, clocks, names = (self._chosen(table, role) for role in roles)

        def free() -> list[Column]:
            taken = {c for chosen in (values, clocks, names) for c in (chosen or {}).values()}
            return [column for column in table.columns if column not in taken]

        if clocks is None:
            clocks = _by_key(find_time_columns(table, free()))
            if not clocks:
                log.info(
                    "%s: no times (data.time_column), so the first row is oldest", table.source
                )
        timeline, steps = self._timeline(table, list(clocks.values()))
        if names is None:
            names = _by_key(find_series_columns(table, free(), steps, self._missing))
        if values is None:
            values = _by_key(find_value_columns(table, free(), bool(clocks), self._missing))
        decimal = self._decimal(table, list(values.values()))
        numbers = {
            key: read_numbers(table, column, decimal or "point", self._missing)
            for key, column in values.items()
        }
        if not self.is_fitted:
            chosen = (list(each.values()) for each in (values, clocks, names))
            self._remember(table, dict(zip(roles, chosen, strict=True)))
            self._spellings = {
                "decimal": decimal,
                "date": timeline.dates and timeline.dates.format,
                "step": [timeline.calendar, timeline.stride] if clocks else None,
            }
        time_names = [_heading(key, column) for key, column in clocks.items()]
        if len(clocks) > 1 and (len(clocks) > 2 or table.named("year") == [*clocks.values()][:1]):
            time_names = ["date"]  # its parts are joined
        return Panel(
            table.source,
            gather_series(table, list(names.values()), numbers, steps),
            timeline,
            time_names,
            [_heading(key, column) for key, column in [*names.items(), *values.items()]],
        )

    def _chosen(self, table: Table, role: str) -> dict[ColumnKey, Column] | None:
        """None where the choice is left to the table."""
        given = getattr(self, role)
        if self.is_fitted and (given is not None or role != "time_column"):
            return self._recall(table, role)
        return None if given is None else _by_key(table.find_all(given, f"data.{role}"))

    def _decimal(self, table: Table, columns: Sequence[Column]) -> Decimal | None:
        # A file with another separator was saved under other conventions.
        usual = self._spellings.get("decimal") if table.separator == self._separator else None
        return self.decimal or decimal_mark(table, columns, usual)

    def _timeline(self, table: Table, clocks: list[Column]) -> tuple[Timeline, np.ndarray | None]:
        if not clocks:
            return Timeline(np.arange(len(table)), np.arange(len(table))), None
        decimal = self._decimal(table, [c for c in clocks if is_numeric(c, MISSING)]) or "point"
        usual = self._spellings.get("date")
        cells, times = read_times(table, clocks, self.date_format, usual, decimal)
        return Timeline.fit(table, cells, times, self.fill_gaps, self._spellings.get("step"))


def _by_key(columns: Sequence[Column]) -> dict[ColumnKey, Column]:
    return {column.key: column for column in columns}


def _heading(key: ColumnKey, column: Column) -> str:
    return column.name or (key if isinstance(key, str) else f"column {key}")
