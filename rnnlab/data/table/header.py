"""Checking the sniffer's word before a row is given up as a title or a header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from rnnlab.data.table.columns import MISSING, Row

_SAMPLE = 1000
_MOST_TITLES = 50
# A number or a date, in any spelling: Jan 2024, 2024-01-31T10:00Z, -1,5e-3.
_VALUE = re.compile(
    r"[-+\N{MINUS SIGN}.,(]*\d(.*\d)? ?([AP]M|UTC|\S)?|[A-Za-z]{3,9}\.?[- ](\d\d?,? )?\d{4}\b.*"
)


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
    if any(row.cells[-1] for row in rows if len(row.cells) == usual):
        return usual
    return max(filled_width(row.cells) for row in rows if len(row.cells) == usual)


def fits(row: Row, width: int) -> bool:
    return len(row.cells) == width or filled_width(row.cells) <= width < len(row.cells)


def find_start(
    rows: Sequence[Row], width: int, header: bool | None, names: Collection[str], proposed: bool
) -> tuple[int, bool | None]:
    """How many rows are titles, and whether a header follows them: None if nothing shows it.

    `names` are those that a header is expected to hold, in lower case.
    """
    top = rows[:_MOST_TITLES]

    def judge(start: int) -> bool | None:
        return _is_header(rows[start:], names, proposed)

    def named(place: int) -> int:
        return sum(cell.casefold() in names for cell in top[place].cells)

    start = next((n for n, row in enumerate(top) if not _is_title(row, width)), 0)
    # Notes such as "Station,North" fill several cells, but fewer than the header below them.
    fullest = max(range(start, len(top)), key=lambda n: (named(n) > 1, filled(top[n].cells)))
    if header is not False and fullest > start and not named(start) and judge(fullest):
        return fullest, True
    found = judge(start) if header is None else header
    if header is None and found and not named(start) and rows[start + 1 :] and judge(start + 1):
        return start, None  # one of the two is a title
    if not start or found is not False:
        return start, found
    # What stands above data may be data, or a header with few names.
    return 0, judge(0) if header is None and fits(rows[0], width) else found


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_title(row: Row, width: int) -> bool:
    """A spreadsheet pads a title with empty cells."""
    return not fits(row, width) or (width > 1 and not any(row.cells[1:]))


def _is_header(rows: Sequence[Row], names: Collection[str], proposed: bool) -> bool | None:
    first = rows[0].cells
    body = [row.cells for row in rows[1:] if row.cells != first]
    sample = body[:_SAMPLE]

    def recurs(place: int, among: list[list[str]] = body) -> bool:
        return first[place] in (cells[place] for cells in among if len(cells) > place)

    places = [place for place, cell in enumerate(first) if cell]
    usual = {place for place in places if first[place].casefold() in names}
    # A cell that its column repeats, as a label does, speaks against a weak sign of a header.
    weakly = None if any(recurs(p, sample) for p in places if p not in usual) else True
    if named := [place for place in usual if not recurs(place)]:
        return any(_holds_values(sample, place) for place in named) or weakly
    if len(first) > 1 and [first[place] for place in places] == list(map(str, range(len(places)))):
        return None  # pandas gives unnamed columns these names
    are_words = {
        not (_VALUE.fullmatch(first[place]) or recurs(place, sample))
        for place in places
        if first[place].casefold() not in MISSING and _holds_values(sample, place)
    }
    if len(are_words) == 1:
        return are_words.pop() and weakly
    # Among texts alone the sniffer cannot tell, and an unnamed column makes it say no.
    return False if (are_words and not proposed) or any(map(recurs, places)) else None


def _holds_values(body: Sequence[Sequence[str]], place: int) -> bool:
    cells = [cell for row in body for cell in row[place : place + 1]]
    cells = [cell for cell in cells if cell.casefold() not in MISSING]
    return sum(_VALUE.fullmatch(cell) is not None for cell in cells) > 0.8 * len(cells)
