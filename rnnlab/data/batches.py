"""Batches in an order that the seed and the epoch decide, so a pass can begin at any of them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

# Lengths are sorted within pools of this many batches: little padding, yet new company each epoch.
_POOL_BATCHES = 50


class Share(NamedTuple):
    """How many of a batch's rows fall to this process, one of several."""

    rows: int
    """With none, the process gets a copy of the batch's first row, which must not count."""
    total: int


class Batches[Batch]:
    """One split of the data. A subclass defines `__len__`, `numbers` and `build`."""

    batch_sampler = None  # Lightning expects both this and `sampler`, or neither
    epoch = 0
    _skipped = 0

    def __len__(self) -> int:
        raise NotImplementedError

    def numbers(self) -> Iterable[np.ndarray]:
        """The rows of each batch of this epoch."""
        raise NotImplementedError

    def build(self, place: int, numbers: np.ndarray) -> Batch:
        """The batch at this place in the epoch, from all of its rows or from some."""
        raise NotImplementedError

    @property
    def sampler(self) -> "Batches[Batch]":
        return self  # Lightning tells the sampler the epoch

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def skip(self, count: int) -> None:
        """Begin the next pass after `count` batches, which are not built."""
        self._skipped = count

    def __iter__(self) -> Iterator[Batch]:
        for batch, _ in self.shares(0, 1):
            yield batch

    def shares(self, rank: int, ranks: int) -> Iterator[tuple[Batch, Share]]:
        """Of each batch, the rows that fall to one of `ranks` processes."""
        skipped, self._skipped = self._skipped, 0
        for place, numbers in islice(enumerate(self.numbers()), skipped, None):
            own = np.ascontiguousarray(numbers[rank::ranks])
            yield self.build(place, own if len(own) else numbers[:1]), Share(len(own), len(numbers))


class ExampleBatches[Batch](Batches[Batch]):
    """Calls `make` with the numbers of each batch's examples. Every example comes once an epoch.

    With a `seed` they are shuffled. With `lengths`, examples of similar length share a batch.
    """

    def __init__(
        self,
        make: Callable[[np.ndarray], Batch],
        count: int,
        size: int,
        seed: int | None = None,
        lengths: np.ndarray | None = None,
    ) -> None:
        self._make, self._count, self._size = make, count, size
        self._seed, self._lengths = seed, lengths

    def __len__(self) -> int:
        return -(-self._count // self._size)

    def build(self, place: int, numbers: np.ndarray) -> Batch:
        return self._make(numbers)

    def numbers(self) -> Iterable[np.ndarray]:
        if self._seed is None and self._lengths is None:  # memory does not grow with the count
            starts = range(0, self._count, self._size)
            return (np.arange(start, min(start + self._size, self._count)) for start in starts)
        if self._seed is None:
            return _cut(self._by_length(np.arange(self._count)), self._size)
        random = np.random.default_rng([self._seed, self.epoch])
        pools = _cut(random.permutation(self._count), self._size * _POOL_BATCHES)
        batches = [batch for pool in pools for batch in _cut(self._by_length(pool), self._size)]
        return [batches[place] for place in random.permutation(len(batches))]

    def _by_length(self, numbers: np.ndarray) -> np.ndarray:
        if self._lengths is None:
            return numbers
        return numbers[np.argsort(self._lengths[numbers], kind="stable")]


def _cut(numbers: np.ndarray, size: int) -> list[np.ndarray]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
