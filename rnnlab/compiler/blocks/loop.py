"""A loop that runs in blocks of steps, and the rules for how a call of it should run."""

import math
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from rnnlab.compiler.blocks.cut import BLOCK_ROWS, CACHED_WEIGHTS
from rnnlab.compiler.blocks.fold import folded_table, folding_pays
from rnnlab.compiler.blocks.prepared import Prepared
from rnnlab.compiler.blocks.wiring import Wiring
from rnnlab.compiler.blocks.writer import Writer
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.graph import spec
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.lookup import Lookup, lookup_of
from rnnlab.compiler.routine_cpu import CpuRoutine, column_threads
from rnnlab.kernels.cpu.instructions import Area
from rnnlab.kernels.cpu.machine import HAS_BFLOAT16_MATRICES

# Recomputing costs about a fifth more time. It starts where the records would take this many bytes,
# and this many times the weights' own: below that, they are not what fills the memory.
RECOMPUTE_BYTES, RECOMPUTE_WEIGHTS = 16 << 20, 32
# Whole products are chosen once they would take this many multiply-adds off the slowest thread.
SPARED_WORK = 1 << 24
# Each thread has its own sums of the weights' gradients. With more than HEAVY_WEIGHTS of those,
# that is too slow until a thread has MIN_HEAVY_ROWS over all steps. Whole products are then the
# fastest, but for calls of up to FEW_ROWS.
HEAVY_WEIGHTS, MIN_HEAVY_ROWS, FEW_ROWS = 1 << 20, 1024, 64
MAX_SHAPES = 64


class BlockedLoop:
    def __init__(self, loop: FusedLoop, wiring: Wiring) -> None:
        self.loop, self.wiring = loop, wiring
        source = cast(CpuRoutine, loop.routines["forward"]).source
        self.like = torch.empty(0, dtype=loop.dtype, device="cpu")
        self.constant = [i for i, flag in enumerate(loop.differentiable) if not flag]
        self._own = [math.prod(wiring.views[i].shape) for i, _ in source.weights]
        self._fed = sum(math.prod(w.shape) for feed in wiring.feeds.values() for w in feed.weights)
        self._weights = self._fed + sum(self._own)
        self.work = source.work + self._fed
        self._casts = [i for i, s in enumerate(wiring.sources) if spec(s.node).dtype != loop.dtype]
        self._recasts = [(i, r[2]) for i, r in enumerate(loop.results) if r[2] != loop.dtype]
        self._has_backward = "backward" in loop.routines
        self._prepared: dict[Any, Prepared] = {}
        self._folds: dict[tuple[int, int], BlockedLoop] = {}

    @cached_property
    def inference(self) -> Writer:
        return Writer(self.loop, self.wiring, training=False).forward()

    @cached_property
    def training(self) -> Writer:
        return Writer(self.loop, self.wiring, training=True).forward()

    @cached_property
    def backward(self) -> Writer:
        return Writer(self.loop, self.wiring, training=True, reverse=True).backward()

    @cached_property
    def recomputing(self) -> Writer:
        return Writer(self.loop, self.wiring, training=True, reverse=True).recompute().backward()

    def recomputes(self, rows: int, asked: bool | None) -> bool:
        if not self._has_backward or asked is False:
            return False
        records = rows * self.training.script.widths[Area.RECORD]
        least = RECOMPUTE_WEIGHTS * self._weights
        return asked or records >= max(least, RECOMPUTE_BYTES // self.loop.dtype.itemsize)

    def is_outrun(self, batch: int, rows: int) -> bool:
        """Whether whole products, each on all threads or on matrix units, would be the faster."""
        threads = torch.get_num_threads()
        if HAS_BFLOAT16_MATRICES and self.loop.target.narrow is torch.bfloat16:
            return rows * self._fed > SPARED_WORK
        if not self.may_share_rows(batch, rows):
            return self._weights > HEAVY_WEIGHTS and rows > FEW_ROWS
        return 1 < batch < threads and rows * self._fed * (1 / batch - 1 / threads) > SPARED_WORK

    def may_share_rows(self, batch: int, rows: int) -> bool:
        """Whether threads should take rows of the batch, and not parts of each product."""
        if self._weights > CACHED_WEIGHTS and rows <= BLOCK_ROWS:
            return False
        is_heavy = self._weights > HEAVY_WEIGHTS and rows < MIN_HEAVY_ROWS * torch.get_num_threads()
        return not is_heavy and column_threads(self._own, batch) == 1

    def __call__(self, layout: Layout, tensors: list[Any], recompute: bool | None) -> list[Tensor]:
        """From the sources to the final states and the output sequences."""
        for i, feed in self.wiring.feeds.items():
            lookup = lookup_of(tensors[feed.source])
            if lookup is not None and folding_pays(lookup.table, feed, layout.used):
                return self._fold(i, lookup, layout, tensors, recompute)
        for i in self._casts:
            tensors[i] = None if tensors[i] is None else tensors[i].to(self.loop.dtype)
        trains = self._has_backward and any(t is not None and t.requires_grad for t in tensors)
        results = self._prepare(layout, trains, recompute)(tensors)
        for i, dtype in self._recasts:
            results[i] = results[i].to(dtype)
        return results

    def _fold(
        self, i: int, lookup: Lookup, layout: Layout, tensors: list[Any], recompute: bool | None
    ) -> list[Tensor]:
        feed, (table, keys) = self.wiring.feeds[i], lookup
        if (key := (i, len(table))) not in self._folds:
            self._folds[key] = BlockedLoop(self.loop, self.wiring.folded(*key))
        tensors[feed.source] = keys.to(torch.int64, copy=True)  # The kernels trust them to stay.
        return self._folds[key](layout, [*tensors, folded_table(table, feed, tensors)], recompute)

    def _prepare(self, layout: Layout, trains: bool, recompute: bool | None) -> Prepared:
        if type(layout) is not Layout:
            return Prepared(self, layout, trains, recompute)
        key = layout.shape, trains, recompute, torch.get_num_threads()
        if (prepared := self._prepared.get(key)) is None:
            if len(self._prepared) >= MAX_SHAPES:
                self._prepared.clear()
            prepared = self._prepared[key] = Prepared(self, layout, trains, recompute)
        return prepared
