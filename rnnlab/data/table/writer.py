"""CSV that a spreadsheet opens as it was written."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

_FORMULA = re.compile(r"(?![-+]?\d*\.?\d+([eE][-+]?\d+)?\Z)[-+=@\t\r]")


def csv_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(f"'{c}" if _FORMULA.match(str(c)) else c for c in row)
        yield line.getvalue().removesuffix("\r\n")
