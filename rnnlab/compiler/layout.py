"""Where the steps of a batch's rows lie in memory, and which thread takes which rows.

A kernel runs in parts. For each part and step, `table` gives the part's first row in a per-row
buffer, its first row in a sequence buffer, and how many rows it has.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnlab.compiler.errors import check_plain_backward
from rnnlab.kernels.cpu.packing import PLACE_STEPS, gather_steps
from rnnlab.kernels.memory import allocator

# A thread takes this many rows through all steps together: enough to share each read of a weight,
# few enough for their gates to stay in the L2 cache.
MAX_ROWS = 64


def _parts_for(batch: int, threads: int) -> int:
    return threads * -(-batch // (threads * MAX_ROWS))


class Layout:
    """Every row has every step, and a sequence is `[steps, batch, ...]`."""

    order: Tensor | None = None
    """The batch's row that each of the kernel's rows is, if they differ."""
    sources: Tensor | None = None
    """The sequence's row for each row that `table` names, if they differ."""

    def __init__(self, steps: int, batch: int) -> None:
        self.steps = steps
        self.batch = batch
        self.shape = steps, batch
        """The first two extents of a sequence."""
        self.used = steps * batch
        """How many of a sequence's rows hold a real step."""

    @property
    def has_copies(self) -> bool:
        return False

    def allocator(self, shape: tuple[int, ...], like: Tensor) -> Callable[[], Tensor]:
        """Of sequences for a kernel to write. What it leaves out is zero."""
        return allocator((*self.shape, *shape), like)

    def fill_copies(self, outputs: Sequence[Tensor]) -> None:
        for output in outputs if self.has_copies else ():
            output.flatten(0, 1)[self.used :] = output[0, 0]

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

    order: Tensor

    def __init__(self, mask: Tensor) -> None:
        real = mask.contiguous()
        lengths = real.numpy().sum(axis=0, dtype=np.int64)
        super().__init__(int(lengths.max()), len(lengths))
        self.used = int(lengths.sum())
        self.shape = -(-self.used // self.batch), self.batch

        parts = _parts_for(self.batch, min(torch.get_num_threads(), self.batch))
        seats, firsts = _deal(self.batch, parts)
        order = np.argsort(-lengths, kind="stable")[seats]
        self.order, self._lengths = torch.from_numpy(order), lengths
        self._table = firsts.new_empty(parts, self.steps, 3)
        self._places, self._sources = firsts.new_empty(real.shape), firsts.new_full(self.shape, -1)
        given = real.view(torch.uint8), torch.from_numpy(lengths), self.order, firsts
        filled = self._table, self._places, self._sources
        PLACE_STEPS(*given, *filled, len(real), self.batch, parts, self.steps)

    @cached_property
    def _with_copies(self) -> Tensor:
        sources = self._sources.numpy()
        return torch.from_numpy(np.where(sources < 0, sources[0, 0], sources))

    @property
    def has_copies(self) -> bool:
        return self.used < self.shape[0] * self.batch

    def allocator(self, shape: tuple[int, ...], like: Tensor) -> Callable[[], Tensor]:
        def with_zeros(sequence: Tensor) -> Tensor:
            sequence.flatten(0, 1)[self.used :] = 0
            return sequence

        empty = super().allocator(shape, like)
        return lambda: with_zeros(empty())

    def table(self, threads: int) -> Tensor:
        return self._table

    def pack(self, sequence: Tensor) -> Tensor:
        return _Move.apply(sequence, self._with_copies, self._places)

    def unpack(self, sequence: Tensor) -> Tensor:
        return _Move.apply(sequence, self._places, self._sources)

    def spread(self, rows: Tensor) -> Tensor:
        return rows[self._with_copies % self.batch]

    def sort_rows(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.order)

    def unsort_rows(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.order.argsort())

    def delay(self, first: Tensor, sequence: Tensor) -> tuple[Tensor, Tensor]:
        joined = torch.cat([first, sequence.flatten(0, 1)])
        own_row = torch.arange(self.batch, device="cpu")[None]
        # A row's places grow with time, so the running maximum is its latest real step.
        places = torch.where(self._places < 0, own_row, self._places + self.batch)
        latest = torch.cat([own_row, places]).cummax(dim=0).values
        return joined[latest.flatten()[self._with_copies]], joined[latest[-1]]

    def last_written(self, even: Tensor, odd: Tensor) -> Tensor:
        is_odd = torch.from_numpy(self._lengths[self.order.numpy()] % 2 == 1)
        return torch.where(is_odd.view(-1, *[1] * (even.dim() - 1)), odd, even)


class MaskedLayout(Layout):
    """The steps of a `PackedLayout`, left where they are. Only a blocked loop finds them there."""

    def __init__(self, mask: Tensor) -> None:
        packed = PackedLayout(mask)
        super().__init__(packed.steps, packed.batch)
        self.shape, self.used = (len(mask), packed.batch), packed.used
        self.order, self.sources, self._table = packed.order, packed._sources, packed._table

    def table(self, threads: int) -> Tensor:
        return self._table

    def allocator(self, shape: tuple[int, ...], like: Tensor) -> Callable[[], Tensor]:
        empty = super().allocator(shape, like)
        return lambda: empty().zero_()


class _Move(torch.autograd.Function):
    """Takes steps by `index`; `back` undoes it. Copies that fill a sequence have no gradient."""

    @staticmethod
    def forward(ctx: Any, sequence: Tensor, index: Tensor, back: Tensor) -> Tensor:
        ctx.back = back
        return gather_steps(sequence, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_plain_backward(grad)
        return gather_steps(grad, ctx.back), None, None


@lru_cache(maxsize=64)
def _deal(batch: int, parts: int) -> tuple[np.ndarray, Tensor]:
    """Ranks dealt to the parts there and back: each part's ranks in turn, and where each starts."""
    turn, seat = np.divmod(np.arange(batch), parts)
    part = np.where(turn % 2, parts - 1 - seat, seat)
    firsts = np.cumsum([0, *np.bincount(part, minlength=parts)], dtype=np.int64)
    return np.argsort(part, kind="stable"), torch.from_numpy(firsts)


@lru_cache(maxsize=64)
def _dense_table(steps: int, batch: int, parts: int) -> Tensor:
    bounds = (batch * np.arange(parts + 1) // parts)[:, None]
    columns = bounds[:-1], bounds[:-1] + batch * np.arange(steps), np.diff(bounds, axis=0)
    return torch.from_numpy(np.stack(np.broadcast_arrays(*columns), axis=2).astype(np.int64, "C"))
