"""A blocked loop inside autograd."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor

from rnnlab.compiler.blocks.cut import Cut, cut_for
from rnnlab.compiler.blocks.wiring import Wiring
from rnnlab.compiler.blocks.writer import Writer
from rnnlab.compiler.errors import NO_SECOND_DERIVATIVE
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.graph import spec
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Extent
from rnnlab.compiler.routine_cpu import CpuRoutine, column_threads
from rnnlab.kernels.cpu.instructions import Area
from rnnlab.kernels.cpu.machine import HAS_BFLOAT16_MATRICES
from rnnlab.kernels.memory import empty_large

# Recomputing costs about a fifth more time. It starts where the records would take this many bytes,
# and this many times the weights' own: below that, they are not what fills the memory.
RECOMPUTE_BYTES, RECOMPUTE_WEIGHTS = 16 << 20, 32
# Whole products are chosen once they would take this many multiply-adds off the slowest thread.
SPARED_WORK = 1 << 24
# Each thread has its own sums of the weights' gradients. With more than HEAVY_WEIGHTS of those,
# whole products are the faster until a thread has MIN_HEAVY_ROWS over all steps.
HEAVY_WEIGHTS, MIN_HEAVY_ROWS = 1 << 20, 1024


class BlockedLoop:
    def __init__(self, loop: FusedLoop, wiring: Wiring) -> None:
        self.loop, self.wiring = loop, wiring
        source = cast(CpuRoutine, loop.routines["forward"]).source
        self.like = torch.empty(0, dtype=loop.dtype, device="cpu")
        self.constant = [i for i, flag in enumerate(loop.differentiable) if not flag]
        self._own = [math.prod(wiring.views[i].shape) for i, _ in source.weights]
        self._fed = sum(math.prod(w.shape) for feed in wiring.feeds.values() for w in feed.weights)
        self._weights = self._fed + sum(self._own)
        self._work = source.work + self._fed
        self._casts = [i for i, s in enumerate(wiring.sources) if spec(s.node).dtype != loop.dtype]
        self._recasts = [(i, r[2]) for i, r in enumerate(loop.results) if r[2] != loop.dtype]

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
        if "backward" not in self.loop.routines or asked is False:
            return False
        records = rows * self.training.script.widths[Area.RECORD]
        least = RECOMPUTE_WEIGHTS * self._weights
        return asked or records >= max(least, RECOMPUTE_BYTES // self.loop.dtype.itemsize)

    def is_outrun(self, batch: int, rows: int) -> bool:
        """Whether whole products, each on all threads or on matrix units, would be the faster."""
        threads = torch.get_num_threads()
        if HAS_BFLOAT16_MATRICES and self.loop.target.narrow is torch.bfloat16:
            return rows * self._fed > SPARED_WORK
        is_heavy = self._weights > HEAVY_WEIGHTS and rows < MIN_HEAVY_ROWS * threads
        if is_heavy or column_threads(self._own, self.loop.dtype, batch) > 1:
            return True
        return batch < threads and rows * self._fed * (1 / batch - 1 / threads) > SPARED_WORK

    def __call__(
        self, layout: Layout, tensors: list[Tensor], recompute: bool | None
    ) -> list[Tensor]:
        """From the sources to the final states and the output sequences."""
        for i in self._casts:
            tensors[i] = tensors[i].to(self.loop.dtype)
        if "backward" in self.loop.routines and any(tensor.requires_grad for tensor in tensors):
            cut = cut_for(layout, self._work, self.recomputes(layout.used, recompute))
            results = list(_Differentiable.apply(self, cut, *tensors))
        else:
            results = self.run_forward(
                self.inference, cut_for(layout, self._work, False), _dense(tensors)
            )
        for i, dtype in self._recasts:
            results[i] = results[i].to(dtype)
        return results

    def run_forward(
        self, writer: Writer, cut: Cut, tensors: list[Tensor], kept: Tensor | None = None
    ) -> list[Tensor]:
        layout, like = cut.layout, self.like
        results = [_new(layout, extent, shape, like) for extent, shape, _ in self.loop.results]
        writer.script.run(cut, [*tensors, *writer.numbers, *results], kept, like)
        layout.fill_copies(results[self.loop.states :])
        return results


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, blocked: BlockedLoop, cut: Cut, *sources: Tensor) -> tuple[Tensor, ...]:
        tensors, widths = _dense(sources), blocked.training.script.widths
        size = cut.kept_size(widths[Area.SNAPSHOT], widths[Area.RECORD])
        kept = empty_large((size,), blocked.like)
        results = blocked.run_forward(blocked.training, cut, tensors, kept)
        writer = blocked.recomputing if cut.unkept else blocked.backward
        ctx.call = blocked, writer, cut
        ctx.save_for_backward(
            *(t if i in writer.reads else None for i, t in enumerate(tensors)), kept
        )
        ctx.set_materialize_grads(False)
        if blocked.constant:
            ctx.mark_non_differentiable(*(results[i] for i in blocked.constant))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(NO_SECOND_DERIVATIVE)
        (blocked, writer, cut), (*sources, kept) = ctx.call, _dense(ctx.saved_tensors)
        like, needed = blocked.like, ctx.needs_input_grad[2:]
        found = [
            _new(cut.layout, extent, shape, like) if needed[i] and i in writer.writes else None
            for i, (_, extent, shape, _) in enumerate(blocked.wiring.sources)
        ]
        writer.script.run(cut, [*sources, *writer.numbers, *_dense(grads), *found], kept, like)
        return None, None, *found


def _dense(tensors: Sequence[Any]) -> list[Any]:
    return [None if t is None else t.resolve_neg().contiguous() for t in tensors]


def _new(layout: Layout, extent: Extent, shape: tuple[int, ...], like: Tensor) -> Tensor:
    if extent is Extent.SEQUENCE:
        return layout.new_sequence(shape, like)
    return like.new_empty((layout.batch, *shape) if extent is Extent.ROWS else shape)
