"""Numbering what repeats: the cells of a column, or whole examples."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import count

import numpy as np


def number_distinct[Key: Hashable](keys: Iterable[Key]) -> tuple[np.ndarray, list[Key]]:
    """Each key's number, and the keys by number. Numbers run from 0, in the order of first use."""
    numbers: dict[Key, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.int64), list(numbers)
