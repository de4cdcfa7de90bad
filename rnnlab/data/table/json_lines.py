"""A JSON object on each line."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from rnnlab.data.table.columns import Column, Table, clean, show
from rnnlab.registry import ConfigError

# Each column costs a cell in every row, whether or not the row has its key.
_MOST_CELLS_PER_VALUE = 100
# Numbers keep their spellings.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


def read_json_lines(lines: Sequence[str], source: str) -> Table:
    """Nested keys are joined by dots. `null`, and a key that a row lacks, give empty cells."""
    numbers, rows = [], []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                record = _DECODER.decode(line)
                if not isinstance(record, dict):
                    raise ValueError("it is not an object")
                row = dict(_cells(record, ""))
                "".join([*row, *row.values()]).encode()  # JSON can spell half a character
            except (ValueError, RecursionError) as error:
                raise ConfigError(
                    f"{source}:{number}: JSON Lines needs one whole object on each line, with no "
                    f"array around them; got {show(line.strip())} ({getattr(error, 'msg', error)})"
                ) from error
            numbers.append(number)
            rows.append(row)
    names = list(dict.fromkeys(name for row in rows for name in row))
    if len(names) * len(rows) > _MOST_CELLS_PER_VALUE * sum(map(len, rows)):
        raise ConfigError(f"{source}: not a table; its rows have {len(names):,} different keys")
    columns = [
        Column(name, position, [row.get(name, "") for row in rows])
        for position, name in enumerate(names)
    ]
    return Table(source, columns, numbers)


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        name = prefix + clean(key)
        if isinstance(value, dict):
            yield from _cells(value, f"{name}.")
        elif isinstance(value, str):
            yield name, clean(value)
        else:
            yield name, "" if value is None else json.dumps(value, ensure_ascii=False)
