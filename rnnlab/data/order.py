"""Which rows of a file make a split, and in what order. Memory does not grow with the file."""

from collections.abc import Iterator

import numpy as np

# Rows are shuffled within windows that memory can hold. A window is this many blocks, drawn from
# all over the file: enough to even out labels that come sorted, yet long enough to read quickly.
_WINDOW_BLOCKS = 2048
_BLOCK_BYTES = 1 << 17


def hold_out(rows: int, count: int) -> np.ndarray:
    """One row from each of `count` equal stretches, so that sorted labels keep their shares.

    The choice is the same for every seed, and rests on no generator that a library may change.
    """
    numbers = np.arange(count + 1)
    bounds = numbers * (rows // count) + numbers * (rows % count) // count
    noise = numbers[1:].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    noise = (noise ^ noise >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return bounds[:-1] + (noise >> np.uint64(33)).astype(np.int64) % np.diff(bounds)


def hold_out_share(rows: int, share: float) -> np.ndarray:
    """About that share of two rows or more, with at least one on each side."""
    return hold_out(rows, min(max(round(rows * share), 1), rows - 1))


class RowOrder:
    """The rows of a file but for the `skipped` ones, shuffled by `seed` and the epoch."""

    def __init__(self, rows: int, skipped: np.ndarray, row_bytes: float, seed: int) -> None:
        self._kept_before = skipped - np.arange(len(skipped))
        self._length = rows - len(skipped)
        self._block = max(1, int(_BLOCK_BYTES / row_bytes))
        self._seed, self._epoch = seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._length

    def ascending(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, self._length, size):
            yield self._rows(np.arange(start, min(start + size, self._length)))

    def shuffled(self, size: int) -> Iterator[np.ndarray]:
        """Batches of `size` rows; only the last may be smaller."""
        rows = np.empty(0, np.int64)
        for window in self._windows():
            rows = np.concatenate([rows, window])
            whole = len(rows) // size * size
            yield from rows[:whole].reshape(-1, size)
            rows = rows[whole:]
        if len(rows):
            yield rows

    def _windows(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng([self._seed, self._epoch])
        blocks = random.permutation(-(-self._length // self._block))
        for window in np.array_split(blocks, -(-len(blocks) // _WINDOW_BLOCKS)):
            places = (np.sort(window)[:, None] * self._block + np.arange(self._block)).ravel()
            yield random.permutation(self._rows(places[places < self._length]))

    def _rows(self, places: np.ndarray) -> np.ndarray:
        return places + self._kept_before.searchsorted(places, side="right")
