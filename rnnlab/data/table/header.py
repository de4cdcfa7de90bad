"""Checking the sniffer's word before a row is given up as a title or a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from rnnlab.data.table.columns import MISSING, Row

_SAMPLE = 1000
# A number or a date, in any spelling: Jan 2024, 2024-01-31T10:00Z, -1,5e-3.
_VALUE = re.compile(r"[-+\N{MINUS SIGN}.,(]*\d.*|[A-Za-z]{3,9}\.?[- ](\d\d?,? )?\d{4}\b.*")


def filled_width(cells: Sequence[str]) -> int:
    """Without the empty cells at the end."""
    width = len(cells)
    while width > 1 and not cells[width - 1]:
        width -= 1
    return width


def table_width(rows: Sequence[Row]) -> int:
    """Of the rows that have the usual number of cells."""
    counts = Counter(len(row.cells) for row in rows)
    usual = max(counts, key=lambda count: (counts[count], count))
    return max(filled_width(row.cells) for row in rows if len(row.cells) == usual)


def fits(row: Row, width: int) -> bool:
    return filled_width(row.cells) <= width <= len(row.cells)


def is_title(row: Row, width: int) -> bool:
    """A spreadsheet pads a title with empty cells."""
    return not fits(row, width) or (width > 1 and not any(row.cells[1:]))


def is_header(rows: Sequence[Row], names: Collection[str], proposed: bool) -> bool | None:
    """Whether the first row names the columns of the others, or None if nothing shows it.

    `names` are those that a header is expected to hold, in lower case.
    """
    first = rows[0].cells
    body = [row.cells for row in rows[1:] if row.cells != first]

    def recurs(place: int) -> bool:
        return any(cells[place : place + 1] == [first[place]] for cells in body)

    places = [place for place, cell in enumerate(first) if cell]
    if any(first[place].casefold() in names and not recurs(place) for place in places):
        return True
    if not proposed:
        return False
    heads = (first[place] for place in places if _holds_values(body[:_SAMPLE], place))
    are_words = {not _VALUE.fullmatch(head) for head in heads if head.casefold() not in MISSING}
    if are_words:
        return are_words.pop() if len(are_words) == 1 else None
    return False if any(map(recurs, places)) else None


def _holds_values(body: Sequence[Sequence[str]], place: int) -> bool:
    cells = [cell for row in body for cell in row[place : place + 1]]
    cells = [cell for cell in cells if cell.casefold() not in MISSING]
    return sum(_VALUE.fullmatch(cell) is not None for cell in cells) > 0.8 * len(cells)
