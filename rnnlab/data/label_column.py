"""The labels in a table's column. Each spelling is a class of its own."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from rnnlab.data.labels import WORDS, label_value
from rnnlab.data.table import Column, Table
from rnnlab.data.table.columns import MISSING, listing, show
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

MOST_LABELS = 2048  # the confusion matrix holds their square
_FEW_LABELS = 20
_LIKE_NO_LABEL = MISSING - {"none", "-", "--", "."}


def read_labels(table: Table, column: Column) -> list[str]:
    for row, cell in enumerate(column.cells):
        if not cell:
            raise ConfigError(
                f"{table.at(row)}: this row has no label in {column} (data.label_column). Only "
                "`rnnlab predict` takes such rows. For a title, set data.skip_rows."
            )
        if "\t" in cell or "\n" in cell or (table.separator is None and cell.startswith('["')):
            raise ConfigError(
                f"{table.at(row)}: {show(cell)} is not one label; set data.label_column"
            )
    return list(column.cells)


def in_order(labels: Iterable[str]) -> list[str]:
    """Numbers by size, then words."""
    return sorted(labels, key=lambda label: (min(label_value(label), WORDS), label))


def fit_labels(found: Sequence[str], table: Table, column: Column) -> list[str]:
    labels = in_order(set(found))
    if not 2 <= len(labels) <= min(MOST_LABELS, max(_FEW_LABELS, len(found) // 2)):
        raise ConfigError(
            f"{table.source}: the {len(found):,} training rows have {len(labels):,} different "
            f"label(s) in {column}: {listing(map(show, labels), 4)}. There must be 2 to "
            f"{MOST_LABELS:,}, and they must recur. Is data.label_column right, and "
            "data.separator?"
        )
    if absent := [label for label in labels if label.casefold() in _LIKE_NO_LABEL]:
        shown = listing(map(show, absent))
        log.warning("%s: %s is a class like any other, not a missing label", table.source, shown)
    alike = defaultdict(list)
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        with suppress(ValueError):
            plain = str(float(plain))
        alike[plain].append(label)
    for group in (group for group in alike.values() if len(group) > 1):
        shown = " and ".join(map(show, group))
        log.warning("%s: %s are spelled differently, so they are two classes", table.source, shown)
    return labels
