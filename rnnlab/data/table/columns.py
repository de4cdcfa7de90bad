"""A table that has been read, and finding its columns."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rnnlab.registry import ConfigError, suggest

ColumnKey = str | int
"""A name, or a position from 0. A negative position counts from the end."""

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "."})
"""In lower case, what stands for no value among numbers. Among texts and labels, nothing does."""


def as_keys(given: ColumnKey | Sequence[ColumnKey] | None) -> list[ColumnKey]:
    return [given] if isinstance(given, str | int) else list(given or ())


def are_missing(cells: Sequence[str], missing: Collection[str]) -> np.ndarray:
    return np.fromiter(map(missing.__contains__, map(str.casefold, cells)), bool, len(cells))


def clean(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def show(cell: str) -> str:
    """A cell as a message quotes it."""
    return repr(cell if len(cell) <= 40 else f"{cell[:37]}...")


def listing(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    more = f", ... ({len(words):,} in all)" if len(words) > most else ""
    return ", ".join(words[:most]) + more


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    """Empty if it has none."""
    position: int
    cells: Sequence[str]
    has_twin: bool = False
    """Another column has the same name."""

    @property
    def key(self) -> ColumnKey:
        return self.name if self.name and not self.has_twin else self.position

    def __str__(self) -> str:
        return show(self.name) if self.name else f"column {self.position}"


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[Column]
    lines: list[int]
    """Where each row starts in the file."""
    separator: str | None = None

    @classmethod
    def of(cls, source: str, columns: Mapping[str, Sequence[str]]) -> Self:
        made = [Column(name, place, cells) for place, (name, cells) in enumerate(columns.items())]
        return cls(source, made, list(range(1, len(made[0].cells) + 1)))

    @property
    def has_header(self) -> bool:
        return any(column.name for column in self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def at(self, row: int) -> str:
        return f"{self.source}:{self.lines[row]}"

    def named(self, *names: str) -> list[Column]:
        """The columns that have any of these names, whatever their case."""
        wanted = {clean(name).casefold() for name in names}
        found = (column for name in wanted for column in self._by_name.get(name, ()))
        return sorted(found, key=lambda column: column.position)

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        columns: dict[str, list[Column]] = {}
        for column in self.columns:
            columns.setdefault(column.name.casefold(), []).append(column)
        return columns

    def find_all(self, given: ColumnKey | Sequence[ColumnKey], option: str) -> list[Column]:
        return [self.find(key, option) for key in as_keys(given)]

    def find(self, key: ColumnKey, option: str) -> Column:
        """The column that the config's `option` stands for."""
        found = self.named(str(key))
        if isinstance(key, int) and -len(self.columns) <= key < len(self.columns):
            if found and found != [self.columns[key]]:
                raise ConfigError(
                    f"{option}: {key} is a position in {self.source}, and also another column's "
                    f"name. Write \"'{key}'\" for the name, or {self.columns[key].key!r}."
                )
            return self.columns[key]
        found = [column for column in found if column.name == clean(str(key))] or found
        if len(found) == 1:
            return found[0]
        if found:
            positions = listing(column.position for column in found)
            raise ConfigError(
                f"{option}: {self.source} has several columns named {key!r}; "
                f"choose one by its position: {positions}"
            )
        advice = f"Its positions run from 0 to {len(self.columns) - 1}."
        if isinstance(key, str) and self.has_header:
            names = (column.name for column in self.columns if column.name)
            advice = f"{suggest(key, names)} If the header is further down, set data.skip_rows."
        elif isinstance(key, str):
            advice += " It seems to have no header; if it has, set data.header=true."
        raise ConfigError(f"{option}: {self.source} has no column {key!r}. {advice}")
