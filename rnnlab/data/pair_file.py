"""Reading a file with a source and a target in each row."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rnnlab.data.files import lines_of, read_blocks
from rnnlab.data.table import Column, ColumnKey, Layout, Table, read_table
from rnnlab.data.table.columns import listing, show
from rnnlab.registry import ConfigError, blame

log = logging.getLogger(__name__)

LONGEST_SIDE = 10_000  # characters; attention and the edit distance take the square of a length

_FEWEST_TO_COMPARE = 20  # rows, among which a first one may stand out as a header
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
        self.heads: list[str] = []
        """The names in the first header that was read: as a rule, the training file's."""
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
        layout, sources_only = self.layout, "target" not in roles
        is_told = bool(layout.header)
        if layout.skip_rows:
            log.info(
                "%s: passed over the first %d line(s) (data.skip_rows)", path, layout.skip_rows
            )
        if is_told and self.heads:
            layout = replace(layout, header=None)  # a later file may lack it, and must lose no row
        if self.divider is not None:
            return self._divided_rows(path, self.divider, layout.header)
        # Only a CSV file is sniffed: in any other, commas and semicolons are part of the text.
        if layout.separator is None and ".csv" not in map(str.lower, path.suffixes[-2:]):
            layout = replace(layout, separator="\t")
        names = [*self._names("source"), *self._names("target"), *self.heads]
        # A header is rare in the other files, but a CSV file has to show whether it has one.
        names_are_known = sources_only or is_told or layout.separator is not None
        table = read_table(path, layout, names, names_are_known, may_be_prose=sources_only)
        columns = self._choose(table, roles) if len(table.columns) > 1 else table.columns
        if table.has_header:
            sides = zip(columns, roles, strict=False)
            is_sure = all(c in table.named(*self._names(role), *self.heads) for c, role in sides)
            self._note_header(path, [c.name for c in table.columns], is_sure or is_told)
        elif layout.skip_rows and self.heads:
            raise ConfigError(
                f"{path}: data.skip_rows leads to no header, as it did in training. "
                "If this file has no title, set data.skip_rows=0."
            )
        start = 0
        if layout.header is None and not table.has_header and _opens_with_names(columns):
            self._note_header(path, [c.cells[0] for c in columns], is_told)
            start = 1
        if len(table.columns) == 1 and columns[0].cells[0].startswith(_SCAN_OPENING):
            return _divided(zip(table.lines, columns[0].cells, strict=True), _SCAN_SEPARATOR, path)
        rows = range(start, len(table))
        return ((table.lines[row], [c.cells[row] for c in columns]) for row in rows)

    def _divided_rows(self, path: Path, separator: str, header: bool | None) -> list[_Row]:
        blocks = read_blocks(path, self.layout.encoding)
        lines = enumerate(lines_of(blocks), 1)
        filled = ((n, line) for n, line in lines if n > self.layout.skip_rows and line.strip())
        rows = list(_divided(filled, separator, path))
        if rows and (header or (header is None and set(rows[0][1]) <= set(self.heads))):
            self._note_header(path, rows.pop(0)[1], is_sure=True)
        if not rows:
            raise ConfigError(f"{path}: the file has no rows")
        return rows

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

    def _note_header(self, path: Path, heads: list[str], is_sure: bool) -> None:
        """Any text can be a pair, so a header needs better evidence here than in other tables."""
        shown = listing(map(show, heads))
        if not is_sure:
            raise ConfigError(
                f"{path}: cannot tell whether this row is a header: {shown}. "
                "Set data.header=true or data.header=false."
            )
        log.info("%s: read as a header (data.header): %s", path, shown)
        self.heads = self.heads or [head for head in heads if head]


def _opens_with_names(columns: Sequence[Column]) -> bool:
    """Whether the first row is two words that never recur, on a side where no other row is so."""
    if len(columns) < 2 or len(columns[0].cells) < _FEWEST_TO_COMPARE:
        return False
    if not all(column.cells[0].isidentifier() for column in columns):
        return False
    stands_out = False
    for column in columns:
        uses = Counter(word for cell in column.cells for word in cell.split())
        first, *others = (all(uses[word] == 1 for word in cell.split()) for cell in column.cells)
        if not first:
            return False
        stands_out |= not any(others)
    return stands_out


def _divided(lines: Iterable[tuple[int, str]], separator: str, path: Path) -> Iterator[_Row]:
    opening = _SCAN_OPENING if separator.strip() == _SCAN_SEPARATOR else ""
    for number, line in lines:
        if separator == " ":  # the first of many
            sides = line.split(maxsplit=1)
        else:
            sides = line.lstrip().removeprefix(opening).split(separator)
        if len(sides) > 2:
            raise ConfigError(f"{path}:{number}: {separator!r} (data.separator) comes twice")
        yield number, [side.strip() for side in sides]
