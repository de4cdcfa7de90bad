"""From a file to a table."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from rnnlab.data.files import is_compressed, lines_of, read_blocks
from rnnlab.data.table.columns import Column, Row, Table, clean, listing, show
from rnnlab.data.table.delimited import LONGEST_LINE, Layout, split_rows
from rnnlab.data.table.header import filled, find_start, fits, table_width
from rnnlab.data.table.json_lines import read_json_lines
from rnnlab.data.table.sniff import Dialect, sniff
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_TAB_SUFFIXES = (".tsv", ".tab")


def read_table(
    path: Path,
    layout: Layout,
    names: Collection[str] = (),
    names_are_known: bool = False,
    may_be_prose: bool = False,
    labels: Collection[str] | None = None,
) -> Table:
    """Every row of a file that holds anything, in its order, or an error that names the line.

    `names` are those that a header is likely to hold. With `names_are_known`, a first row that
    shows no sign of being a header is data; with `labels` too, only if it holds one of them, or is
    the only row or cell. With `may_be_prose`, the file may be one column of texts, whose commas
    divide nothing.
    """

    def is_data(cells: Sequence[str]) -> bool:
        is_alone = filled(cells) == 1 or len(rows) == 1
        return names_are_known and (labels is None or is_alone or any(c in labels for c in cells))

    source, names = str(path), {clean(name).casefold() for name in names}
    blocks = read_blocks(path, layout.encoding, LONGEST_LINE)
    lines = [f"{line}\n" for line in lines_of(blocks)]
    lines[: layout.skip_rows] = ["\n"] * min(layout.skip_rows, len(lines))  # keeps the numbering
    first = next(filter(str.strip, lines), "").strip()
    if 4 * first.count("\0") > len(first):
        raise ConfigError(f"{source}: not text in {layout.encoding}; try data.encoding=utf-16-le")
    suffix = (path.with_suffix("") if is_compressed(path) else path).suffix.lower()

    if suffix in _JSON_SUFFIXES or (first.startswith('{"') and first.endswith("}")):
        table = read_json_lines(lines, source)
    else:
        separator = layout.separator
        if separator is None and suffix in _TAB_SUFFIXES and any("\t" in line for line in lines):
            separator = "\t"
        dialect = sniff(lines, separator)
        if may_be_prose and separator is None and _is_prose(first, dialect, suffix, names):
            dialect = Dialect("\t")
        rows = split_rows(lines, dialect, layout.quotes, source)
        del lines
        table = _tabulate(rows, dialect, layout.header, names, is_data, source)
    if not table.lines or not table.columns:
        raise ConfigError(f"{source}: the file has no rows")
    heads = f"the columns {listing(table.columns)}" if table.has_header else "no header"
    rows_read = f"{len(table):,} row(s) from line {table.lines[0]} on"
    log.info("%s: %s, with %s", source, rows_read, heads)
    return table


def _is_prose(first: str, dialect: Dialect, suffix: str, names: Collection[str]) -> bool:
    cells = [clean(cell).strip('"').casefold() for cell in first.split(dialect.separator)]
    if any(cell in names for cell in cells):
        return len(cells) == 1
    return suffix != ".csv" and dialect.separator != "\t"


def _tabulate(
    rows: list[Row],
    dialect: Dialect,
    header: bool | None,
    names: Collection[str],
    is_data: Callable[[Sequence[str]], bool],
    source: str,
) -> Table:
    if not rows:
        return Table(source, [], [])
    width = table_width(rows)
    start, has_header = find_start(rows, width, header, names, dialect.may_have_header)
    _check_widths(rows[start:], width, dialect.separator, source)
    first = rows[start].cells
    if has_header is None and (start or not is_data(first)):
        raise ConfigError(
            f"{source}:{rows[start].line}: cannot tell whether this row is a header: "
            f"{listing(map(show, first))}. Set data.header=true or data.header=false, "
            "or data.skip_rows if the table starts further down."
        )
    if start:
        titles = (show(next(filter(None, row.cells), "")) for row in rows[:start])
        log.info(
            "%s: passed over a title above the header on line %d: %s",
            *(source, rows[start].line, listing(titles, 3)),
        )
    heads = first if has_header else [""] * width
    body = rows[start + bool(has_header) :]
    if has_header and (again := next((row for row in body if row.cells == heads), None)):
        raise ConfigError(
            f"{source}:{again.line}: this row repeats the header. Remove it, or set "
            "data.header=false if both are data."
        )
    found = zip(heads, zip(*(row.cells for row in body), strict=False), strict=False)
    kept = [(head, cells) for head, cells in found if head or any(cells)]
    uses = Counter(heads)
    columns = [Column(head, n, cells, uses[head] > 1) for n, (head, cells) in enumerate(kept)]
    return Table(source, columns, [row.line for row in body], dialect.separator)


def _check_widths(rows: Sequence[Row], width: int, separator: str, source: str) -> None:
    for row in rows:
        if not fits(row, width):
            remedy = (
                f"If the table starts below it, set data.skip_rows={row.line}."
                if row is rows[0]
                else "A cell that holds the separator needs quotation marks."
            )
            if (separator, len(row.cells), width) == (",", 1, 2):
                remedy += " For one column with decimal commas, set data.separator=tab."
            raise ConfigError(
                f"{source}:{row.line}: split at {separator!r}, this row has {len(row.cells)} "
                f"cell(s) where most have {width}: {listing(map(show, row.cells), 4)}. {remedy} "
                "If the separator is another, set data.separator."
            )
