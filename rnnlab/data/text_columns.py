"""Which column of a table holds the texts, and which the labels."""

from collections.abc import Sequence

from rnnlab.data.table import Column, ColumnKey, Table
from rnnlab.data.table.columns import listing
from rnnlab.data.table.numbers import is_numeric
from rnnlab.registry import ConfigError

TEXT_NAMES = ("text", "sentence", "review", "message", "comment", "content", "tweet", "document")
LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "intent", "topic")


def choose_columns(
    table: Table, text_key: ColumnKey | None, label_key: ColumnKey | None
) -> tuple[Column, Column]:
    """Those that the config names; else those of a usual name; else those that plainly fit."""
    text = None if text_key is None else table.find(text_key, "data.text_column")
    label = None if label_key is None else table.find(label_key, "data.label_column")
    if text is not None and text is label:
        raise ConfigError(f"data.text_column, data.label_column: both name {text}")

    def only(candidates: Sequence[Column]) -> Column | None:
        free = [column for column in candidates if column not in (text, label)]
        return free[0] if len(free) == 1 else None

    label = label or only(table.named("label")) or only(table.named(*LABEL_NAMES))
    text = text or only(table.named("text")) or only(table.named(*TEXT_NAMES))
    text = text or only(table.columns) or only([c for c in table.columns if _holds_texts(c)])
    if text is None and len(table.columns) == 2:  # texts of one word, or few different ones
        fewer, more = sorted(table.columns, key=lambda column: len(set(column.cells)))
        if len(set(more.cells)) > 2 * len(set(fewer.cells)) and not is_numeric(more, ()):
            text = more
    label = label or only(table.columns)
    if text is None or label is None:
        if len(table.columns) == 1:
            raise ConfigError(
                f"{table.source}: needs a column of texts and one of labels, but has one column. "
                "If it has more, set data.separator."
            )
        keys = ["data.text_column"] * (text is None) + ["data.label_column"] * (label is None)
        raise ConfigError(
            f"{table.source}: set {' and '.join(keys)} to a name, or a position from 0. The "
            f"columns are {listing(table.columns, 20)}."
        )
    return text, label


def _holds_texts(column: Column) -> bool:
    """Labels recur, and identifiers hold no spaces."""
    cells = column.cells
    is_prose = sum(" " in cell or not cell.isascii() for cell in cells) > len(cells) / 4
    return is_prose and len(set(cells)) > min(len(cells) / 4, 200)
