"""What DuckDB's sniffer makes of delimited text."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

_SAMPLE_LINES = 2048
_SAMPLE_CHARACTERS = 1 << 21
# The sniffer could otherwise fetch an extension, for a file whose name or content suggests one.
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}


class Dialect(NamedTuple):
    separator: str
    escape: str = ""
    skipped: int = 0
    may_have_header: bool = True
    """The sniffer also says so wherever it cannot tell."""
    width: int = 1


def sniff(lines: Sequence[str], separator: str | None) -> Dialect:
    """A proposal from the first lines, which the reader then holds every row to."""
    import duckdb

    sample, size = [], 0
    for line in islice(filter(str.strip, lines), _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_CHARACTERS:
            break

    # A copy, since DuckDB reads a path as a pattern or an address, and a pipe only once.
    with TemporaryDirectory() as folder, duckdb.connect(config=dict(_OFFLINE)) as database:
        copy = Path(folder, "sample.csv")

        def ask(part: list[str], **given: Any) -> Dialect:
            copy.write_text("".join(part), encoding="utf-8", newline="")
            given |= {"comment": "", "max_line_size": 4 * _SAMPLE_CHARACTERS}
            query = (
                "SELECT Delimiter, Escape, SkipRows, HasHeader, len(Columns) "
                f"FROM sniff_csv(?{''.join(f', {name} = ?' for name in given)})"
            )
            try:
                return Dialect(*database.execute(query, [str(copy), *given.values()]).fetchall()[0])
            except duckdb.Error:
                return Dialect(given.get("delim", ","))

        if separator is not None:
            return ask(sample, delim=separator)
        # It favours commas, but where another separator fits too, they are decimal marks or prose.
        answers = [ask(sample, delim="\t"), ask(sample, delim=";"), ask(sample)]
        fitting = [answer for answer in answers if answer.width > 1]
        if fitting and 2 * (best := min(fitting, key=lambda a: a.skipped)).skipped <= len(sample):
            return best
        # Faulty rows hide the separator. The reader needs it to say which rows they are.
        lenient = ask(sample[len(sample) // 2 :], ignore_errors=True)
        return Dialect(lenient.separator, lenient.escape) if lenient.width > 1 else Dialect(",")
