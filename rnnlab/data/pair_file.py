"""Reading a file with a source and a target in each row."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rnnlab.data.files import read_blocks
from rnnlab.data.table import Column, ColumnKey, Layout, Table, read_table
from rnnlab.data.table.columns import listing, show
from rnnlab.registry import ConfigError, blame

log = logging.getLogger(__name__)

LONGEST_SIDE = 10_000  # characters; attention and the edit distance take the square of a length

_SCAN_OPENING, _SCAN_SEPARATOR = "IN:", "OUT:"
_USUAL_NAMES = {"source": ("source", "src", "input"), "target": ("target", "tgt", "trg", "output")}

_Row = tuple[int, list[str]]
"""A line's number, with its source and, if it has one, its target."""


class PairFile:
    """Tables go to their reader. Lines are divided here if the separator is a space or a word."""

    def __init__(
        self,
        layout: Layout,
        separator: str | None,
        columns: dict[str, ColumnKey | None],
        remove: str | None,
        allow_empty: bool,
    ) -> None:
        if separator == "":
            raise ConfigError("data.separator: is empty; for a space, write data.separator=space")
        if separator is not None:
            separator = {"space": " ", "tab": "\t", "\\t": "\t"}.get(separator, separator)
        is_text = separator is not None and (separator == " " or len(separator) > 1)
        self.divider = separator if is_text else None
        self.layout = replace(layout, separator=None if is_text else separator)
        self.columns, self.allow_empty = columns, allow_empty
        with blame("data.remove"):
            self.remove = re.compile(remove) if remove else None

    def pairs(self, path: Path) -> Iterator[tuple[str, str]]:
        for number, sides in self._rows(path, ["source", "target"]):
            if len(sides) == 1:
                raise ConfigError(
                    f"{path}:{number}: nothing divides a source from a target in {show(sides[0])}. "
                    "Name the separator with data.separator, or skip a title with data.skip_rows."
                )
            source, target = (self._cleaned(side, path, number) for side in sides)
            yield source, target

    def sources(self, path: Path) -> list[str]:
        """Targets are passed over, if there are any."""
        return [self._cleaned(sides[0], path, line) for line, sides in self._rows(path, ["source"])]

    def _cleaned(self, side: str, path: Path, number: int) -> str:
        if len(side) > LONGEST_SIDE:
            raise ConfigError(f"{path}:{number}: a side has over {LONGEST_SIDE:,} characters")
        side = (self.remove.sub("", side) if self.remove else side).replace("\n", " ").strip()
        if not (side or self.allow_empty):
            raise ConfigError(
                f"{path}:{number}: a side is empty. Set data.allow_empty=true if it is meant to "
                "be, or data.skip_rows if the pairs start further down."
            )
        return side

    def _rows(self, path: Path, roles: list[str]) -> Iterable[_Row]:
        if skipped := self.layout.skip_rows:
            log.info("%s: passed over the first %d line(s) (data.skip_rows)", path, skipped)
        if self.divider is not None:
            return _divided(self._lines(path), self.divider, path)
        # Only a CSV file is sniffed: in any other, commas and semicolons are part of the text.
        default = None if ".csv" in map(str.lower, path.suffixes[-2:]) else "\t"
        layout = replace(self.layout, separator=self.layout.separator or default)
        names = [name for role in _USUAL_NAMES for name in self._names(role)]
        sources_only = "target" not in roles
        # A header is rare in the other files, but a CSV file has to show whether it has one.
        names_are_known = sources_only or layout.separator is not None
        table = read_table(path, layout, names, names_are_known, may_be_prose=sources_only)
        if len(table.columns) > 1:
            columns = self._choose(table, roles)
        elif table.columns[0].cells[0].startswith(_SCAN_OPENING):
            lines = zip(table.lines, table.columns[0].cells, strict=True)
            return _divided(lines, _SCAN_SEPARATOR, path)
        else:
            columns = table.columns
        if table.has_header:
            self._check_header(table, columns, roles)
        return zip(
            table.lines, map(list, zip(*(c.cells for c in columns), strict=True)), strict=True
        )

    def _lines(self, path: Path) -> list[tuple[int, str]]:
        blocks = read_blocks(path, self.layout.encoding)
        lines = enumerate((line for block in blocks for line in block[:-1].split("\n")), 1)
        filled = [(n, line) for n, line in lines if n > self.layout.skip_rows and line.strip()]
        if filled and self.layout.header:
            log.info("%s: read as a header (data.header): %s", path, show(filled.pop(0)[1]))
        if not filled:
            raise ConfigError(f"{path}: the file has no rows")
        return filled

    def _names(self, role: str) -> tuple[str, ...]:
        key = self.columns[role]
        return (key,) if isinstance(key, str) else _USUAL_NAMES[role]

    def _choose(self, table: Table, roles: list[str]) -> list[Column]:
        """Those that the config names; else those of a usual name; else the only two."""
        chosen: dict[str, Column] = {}
        for role, key in self.columns.items():
            if key is not None and role in roles:
                chosen[role] = table.find(key, f"data.{role}_column")
            elif isinstance(key, int) and -len(table.columns) <= key < len(table.columns):
                chosen[role] = table.columns[key]
            elif len(named := table.named(*self._names(role))) == 1:
                chosen[role] = named[0]
        if len(set(chosen.values())) < len(chosen):
            raise ConfigError("data.source_column, data.target_column: both name one column")
        if len(table.columns) == 2:
            free = (column for column in table.columns if column not in chosen.values())
            chosen = {role: chosen.get(role) or next(free) for role in self.columns}
        if missing := [f"data.{role}_column" for role in roles if role not in chosen]:
            raise ConfigError(
                f"{table.source}: has {len(table.columns)} columns, where a pair has two. Set "
                f"{' and '.join(missing)} to a name, or a position from 0."
            )
        return [chosen[role] for role in roles]

    def _check_header(self, table: Table, columns: list[Column], roles: list[str]) -> None:
        """Any text can be a pair, so a header needs better evidence here than in other tables."""
        heads = listing(table.columns)
        sides = zip(columns, roles, strict=False)
        if self.layout.header or all(c in table.named(*self._names(role)) for c, role in sides):
            log.info("%s: read as a header (data.header): %s", table.source, heads)
        else:
            raise ConfigError(
                f"{table.source}: cannot tell whether this row is a header: {heads}. "
                "Set data.header=true or data.header=false."
            )


def _divided(lines: Iterable[tuple[int, str]], separator: str, path: Path) -> Iterator[_Row]:
    opening = _SCAN_OPENING if separator.strip() == _SCAN_SEPARATOR else ""
    for number, line in lines:
        if separator == " ":  # the first of many
            sides = line.split(maxsplit=1)
        else:
            sides = line.lstrip().removeprefix(opening).split(separator)
        if len(sides) > 2:
            raise ConfigError(f"{path}:{number}: {separator!r} (data.separator) comes twice")
        yield number, sides
