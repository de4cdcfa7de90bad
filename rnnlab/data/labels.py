"""The labels of a file's rows, as the file gives them."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MOST_CLASSES = 1 << 16
WORDS = 2.0**200
"""Labels from here up stand for words. Those that are numbers fit in float32."""

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def label_value(spelling: str) -> float:
    """A number stands for itself, so that `1` and `+1` are one label. A word gets a value that
    sorts by its first letter."""
    if _NUMBER.fullmatch(spelling) and abs(number := float(spelling)) < 2.0**128:
        return number
    text = spelling.encode()
    digest = int.from_bytes(hashlib.sha256(text).digest()[:6])
    return WORDS * 2.0 ** text[0] * (1 + digest / 2**48)


@dataclass
class LabelSummary:
    """What is known of a file's labels without another pass over them."""

    spellings: dict[float, str] = field(default_factory=dict)
    """The first spelling of each label. Collecting them stops just past `MOST_CLASSES`."""
    unlabelled_line: int | None = None
    """The first line that has no label."""
    multiple_line: int | None = None
    """The first line that has several."""
    total_weight: float = 0.0
    has_weights: bool = False
    has_bases: bool = False


class Labels(NamedTuple):
    """Row `i` has the labels `values[starts[i] : starts[i + 1]]`."""

    starts: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    """Each row's importance."""
    bases: np.ndarray
    """What is added to the model's output for each row."""
    summary: LabelSummary

    @property
    def rows(self) -> int:
        return len(self.starts) - 1
