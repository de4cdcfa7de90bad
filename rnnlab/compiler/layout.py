"""Where the steps of a batch's rows lie in memory, and which thread takes which rows.

A kernel runs in parts. For each part and step, `table` gives the part's first row in a per-row
buffer, its first row in a sequence buffer, and how many rows it has.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

# A thread takes this many rows through all steps together: enough to share each read of a weight,
# few enough for their gates to stay in the L2 cache.
MAX_ROWS = 48


def _parts_for(batch: int, threads: int) -> int:
    return threads * -(-batch // (threads * MAX_ROWS))


class Layout:
    """Every row has every step, and a sequence is `[steps, batch, ...]`."""

    def __init__(self, steps: int, batch: int) -> None:
        self.steps = steps
        self.batch = batch
        self.shape = steps, batch
        """The first two extents of a sequence."""
        self.used = steps * batch
        """How many of a sequence's rows hold a real step."""

    @property
    def has_copies(self) -> bool:
        return self.used < self.shape[0] * self.batch

    def table(self, threads: int) -> Tensor:
        return _dense_table(self.steps, self.batch, _parts_for(self.batch, threads))

    def pack(self, sequence: Tensor) -> Tensor:
        return sequence

    def unpack(self, sequence: Tensor) -> Tensor:
        return sequence

    def spread(self, rows: Tensor) -> Tensor:
        """A value for each row, as a sequence."""
        return rows.expand(self.steps, *rows.shape)

    def sort_rows(self, rows: Tensor) -> Tensor:
        """A value for each row, in the order of the kernel's rows."""
        return rows

    def unsort_rows(self, rows: Tensor) -> Tensor:
        return rows

    def delay(self, first: Tensor, sequence: Tensor) -> tuple[Tensor, Tensor]:
        """Each step's predecessor, starting from `first`; and each row's last value."""
        return torch.cat([first[None], sequence[:-1]]), sequence[-1].clone()

    def last_written(self, even: Tensor, odd: Tensor) -> Tensor:
        """The final state, from the two buffers that trade places after every step."""
        return odd if self.steps % 2 else even


class PackedLayout(Layout):
    """Only the real steps of a masked batch, each row's moved up to its start.

    Rows are dealt to the parts by length, so that parts take equally long and the rows that still
    run come first in each. A sequence is `[n, batch, ...]`, with `n` just enough; copies of
    the first step fill the rest. That suits any operation that treats rows alike and apart.
    """

    def __init__(self, mask: Tensor) -> None:
        real = mask.numpy()
        lengths = real.sum(axis=0)
        super().__init__(int(lengths.max()), len(lengths))
        self.used = int(lengths.sum())
        self.shape = -(-self.used // self.batch), self.batch
        self._length = len(real)

        parts = _parts_for(self.batch, min(torch.get_num_threads(), self.batch))
        ranked = np.argsort(-lengths, kind="stable")
        turn, seat = np.divmod(np.arange(self.batch), parts)
        part = np.where(turn % 2, parts - 1 - seat, seat)  # There and back, as in a draft.
        order = ranked[np.argsort(part, kind="stable")]
        sizes = np.bincount(part, minlength=parts)
        firsts = np.cumsum(sizes) - sizes
        running = np.cumsum(lengths[order] > np.arange(self.steps)[:, None], axis=1)
        counts = np.diff(running[:, firsts + sizes - 1], axis=1, prepend=0).T
        starts = np.cumsum(counts).reshape(counts.shape) - counts
        table = np.stack(np.broadcast_arrays(firsts[:, None], starts, counts), axis=2)
        self._table = torch.from_numpy(np.ascontiguousarray(table, dtype=np.int64))

        # Where each real step goes: `[k, row]` is the place of that row's k-th one.
        position = np.argsort(order)
        owner = np.repeat(np.arange(parts), sizes)[position]
        self._places = starts[owner].T + (position - firsts[owner])
        time, row = np.nonzero(real)
        self._ranks = np.cumsum(real, axis=0)[time, row] - 1
        self._rows, self._lengths = row, lengths
        self._source = self._by_place(time * self.batch + row)
        self._order, self._position = torch.from_numpy(order), torch.from_numpy(position)

    def _by_place(self, values: np.ndarray) -> Tensor:
        """From a value for each real step to one for each row of a sequence."""
        placed = np.empty(self.shape[0] * self.batch, dtype=np.int64)
        placed[self._places[self._ranks, self._rows]] = values
        placed[self.used :] = placed[0]
        return torch.from_numpy(placed)

    def _gather(self, rows: Tensor, index: Tensor) -> Tensor:
        return rows.index_select(0, index).unflatten(0, self.shape)

    @cached_property
    def _row_of_place(self) -> Tensor:
        return self._source % self.batch

    def table(self, threads: int) -> Tensor:
        return self._table

    def pack(self, sequence: Tensor) -> Tensor:
        return self._gather(sequence.flatten(0, 1), self._source)

    def unpack(self, sequence: Tensor) -> Tensor:
        rows = sequence.flatten(0, 1)
        return _Scatter.apply(rows, self._source, self.used, (self._length, self.batch))

    def spread(self, rows: Tensor) -> Tensor:
        return self._gather(rows, self._row_of_place)

    def sort_rows(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self._order)

    def unsort_rows(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self._position)

    def delay(self, first: Tensor, sequence: Tensor) -> tuple[Tensor, Tensor]:
        def before(ranks: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return np.where(ranks > 0, self.batch + self._places[ranks - 1, rows], rows)

        joined = torch.cat([first, sequence.flatten(0, 1)])
        last = torch.from_numpy(before(self._lengths, np.arange(self.batch)))
        previous = self._by_place(before(self._ranks, self._rows))
        return self._gather(joined, previous), joined.index_select(0, last)

    def last_written(self, even: Tensor, odd: Tensor) -> Tensor:
        is_odd = self.sort_rows(torch.from_numpy(self._lengths % 2 == 1))
        return torch.where(is_odd.view(-1, *[1] * (even.dim() - 1)), odd, even)


class _Scatter(torch.autograd.Function):
    """Packed rows to their steps, with zeros elsewhere. A slice would cost another pass."""

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, source: Tensor, used: int, shape: tuple[int, int]
    ) -> Tensor:
        ctx.source, ctx.used = source, used
        sequence = rows.new_zeros(*shape, *rows.shape[1:])
        sequence.flatten(0, 1).index_copy_(0, source[:used], rows[:used])
        return sequence

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows = grad.flatten(0, 1).index_select(0, ctx.source)
        rows[ctx.used :] = 0
        return rows, None, None, None


@lru_cache(maxsize=64)
def _dense_table(steps: int, batch: int, parts: int) -> Tensor:
    bounds = (batch * np.arange(parts + 1) // parts)[:, None]
    columns = bounds[:-1], bounds[:-1] + batch * np.arange(steps), np.diff(bounds, axis=0)
    return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), axis=2).astype(np.int64, "C"))
