"""Reading a file with a source and a target on each line."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rnnlab.data.files import read_blocks
from rnnlab.registry import ConfigError

LONGEST_PAIR = 10_000  # characters; attention and the edit distance take the square of a length

_SPELLED_OUT = {"tab": "\t", r"\t": "\t", "space": " "}
_SCAN_OPENING, _SCAN_SEPARATOR = "IN:", "OUT:"
_COLUMN_NAMES = {("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")}


@dataclass(frozen=True)
class PairFormat:
    """How a line divides. The fields are the keys of `PairData`, which documents them."""

    separator: str | None = None
    columns: tuple[int, int] | None = None
    skip_lines: int | None = None
    quoted: bool | None = None
    remove: re.Pattern[str] | None = None
    allow_empty: bool = False
    encoding: str = "utf-8"

    def pairs(self, path: Path) -> Iterator[tuple[str, str]]:
        for place, source, target in self._rows(path, needs_target=True):
            if not (self.allow_empty or (source and target)):
                raise ConfigError(
                    f"{place}: the {'target' if source else 'source'} is empty. "
                    "If it is meant to be, set data.allow_empty=true."
                )
            yield source, target

    def sources(self, path: Path) -> Iterator[str]:
        """A target may follow a source, and is passed over."""
        return (source for _, source, _ in self._rows(path, needs_target=False))

    def _rows(self, path: Path, needs_target: bool) -> Iterator[tuple[str, str, str]]:
        separator, is_first = "", True
        for number, line in self._lines(path):
            place, separator = f"{path}:{number}", separator or self._separator(line)
            fields = self._fields(line, separator, place)
            if not any(fields):
                continue
            source, target = self._sides(fields, separator, place, needs_target)
            is_header = is_first and (source.lower(), target.lower()) in _COLUMN_NAMES
            if is_header and self.skip_lines is None:
                raise ConfigError(
                    f"{place}: this looks like a header. Set data.skip_lines={number} to skip it, "
                    "or data.skip_lines=0 to keep it as a pair."
                )
            is_first = False
            yield place, source, target
        if is_first:
            raise ConfigError(f"{path}: the file has no rows")

    def _lines(self, path: Path) -> Iterator[tuple[int, str]]:
        blocks = read_blocks(path, self.encoding)
        for number, line in enumerate(chain.from_iterable(b[:-1].split("\n") for b in blocks), 1):
            if len(line) > LONGEST_PAIR:
                raise ConfigError(f"{path}:{number}: longer than {LONGEST_PAIR:,} characters")
            if "\0" in line:
                raise ConfigError(f"{path}:{number}: holds a NUL. Is it data.encoding=utf-16-le?")
            line = line.removeprefix("\ufeff")  # of each part, in files that were joined
            line = self.remove.sub("", line) if self.remove else line
            if number > (self.skip_lines or 0) and line.strip():
                yield number, line

    def _separator(self, first_line: str) -> str:
        if self.separator is not None:
            return _SPELLED_OUT.get(self.separator) or self.separator.strip(" ") or " "
        opens_so = first_line.lstrip().startswith(_SCAN_OPENING)
        is_scan = opens_so and (_SCAN_SEPARATOR in first_line or "\t" not in first_line.strip())
        return _SCAN_SEPARATOR if is_scan else "\t"

    def _fields(self, line: str, separator: str, place: str) -> list[str]:
        if separator == " ":
            return line.strip().split(maxsplit=1)
        if separator == _SCAN_SEPARATOR:
            line = line.strip().removeprefix(_SCAN_OPENING)
        if self.quoted or (self.quoted is None and separator in (",", ";")):
            try:
                fields = next(csv.reader([line], delimiter=separator, strict=True))
            except (csv.Error, TypeError) as error:
                raise ConfigError(
                    f"{place}: {error}. If quotation marks are plain text, set data.quoted=false."
                ) from error
        else:
            fields = line.split(separator)
            if self.quoted is None and separator == "\t" and any(map(_is_quoted, fields)):
                raise ConfigError(
                    f"{place}: a field stands in quotation marks. Set data.quoted=true if a "
                    "spreadsheet put them there, or data.quoted=false if they are part of the text."
                )
        return [field.strip() for field in fields]

    def _sides(
        self, fields: list[str], separator: str, place: str, needs_target: bool
    ) -> tuple[str, str]:
        if len(fields) == 1:
            if not needs_target:
                return fields[0], ""
            raise ConfigError(
                f"{place}: no {separator!r} between a source and a target in {fields[0][:60]!r}. "
                "Name another with data.separator, or skip a title with data.skip_lines."
            )
        if self.columns is None and any(fields[2:]):
            raise ConfigError(
                f"{place}: {len(fields)} columns, where a pair has two. Name those of the source "
                "and the target, counted from 0, as in 'data.columns=[0,1]'."
            )
        source, target = self.columns or (0, 1)
        if (needed := max(source, target * needs_target)) >= len(fields):
            raise ConfigError(
                f"{place}: data.columns names column {needed}, counted from 0, of {len(fields)}"
            )
        return fields[source], fields[target] if target < len(fields) else ""


def _is_quoted(field: str) -> bool:
    return field[:1] == '"' and re.fullmatch(r'"([^"]|"")*"', field) is not None
