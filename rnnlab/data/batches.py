"""Batches of examples that memory holds, in an order that the seed and the epoch decide."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

_Batch = TypeVar("_Batch")

# Lengths are sorted within pools of this many batches: little padding, yet new company each epoch.
_POOL_BATCHES = 50


class ExampleBatches(Generic[_Batch]):
    """Calls `make` with the numbers of each batch's examples. Every example comes once an epoch.

    With a `seed` they are shuffled. With `lengths`, examples of similar length share a batch.
    """

    batch_sampler = None  # Lightning expects both this and `sampler`, or neither

    def __init__(
        self,
        make: Callable[[np.ndarray], _Batch],
        count: int,
        size: int,
        seed: int | None = None,
        lengths: np.ndarray | None = None,
    ) -> None:
        self._make, self._count, self._size = make, count, size
        self._seed, self._lengths, self._epoch = seed, lengths, 0
        self.sampler = self  # Lightning tells the sampler the epoch

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return -(-self._count // self._size)

    def __iter__(self) -> Iterator[_Batch]:
        yield from map(self._make, self.numbers())

    def numbers(self) -> list[np.ndarray]:
        if self._seed is None:
            return _cut(self._by_length(np.arange(self._count)), self._size)
        random = np.random.default_rng([self._seed, self._epoch])
        pools = _cut(random.permutation(self._count), self._size * _POOL_BATCHES)
        batches = [batch for pool in pools for batch in _cut(self._by_length(pool), self._size)]
        return [batches[place] for place in random.permutation(len(batches))]

    def _by_length(self, numbers: np.ndarray) -> np.ndarray:
        if self._lengths is None:
            return numbers
        return numbers[np.argsort(self._lengths[numbers], kind="stable")]


def _cut(numbers: np.ndarray, size: int) -> list[np.ndarray]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]
