"""A blocked loop's scripts for one layout, inside autograd."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rnnlab.compiler.blocks.cut import Cut
from rnnlab.compiler.errors import check_plain_backward
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Extent
from rnnlab.kernels.cpu.instructions import Area
from rnnlab.kernels.memory import allocator

if TYPE_CHECKING:
    from rnnlab.compiler.blocks.loop import BlockedLoop


class Prepared:
    def __init__(
        self, blocked: "BlockedLoop", layout: Layout, trains: bool, recompute: bool | None
    ) -> None:
        self.blocked, self._layout, self._trains = blocked, layout, trains
        recomputes = trains and blocked.recomputes(layout.used, recompute)
        may_share = blocked.may_share_rows(layout.batch, layout.used)
        cut = Cut(layout, blocked.work, may_share, recomputes)
        writer = blocked.training if trains else blocked.inference
        self._forward, self._numbers = writer.script.on(cut), writer.numbers
        self._results = [self._maker(extent, shape) for extent, shape, _ in blocked.loop.results]
        if trains:
            widths = writer.script.widths
            kept = cut.kept_size(widths[Area.SNAPSHOT], widths[Area.RECORD])
            self.new_kept = allocator((kept,), blocked.like, hidden=True)
            self._back = back = blocked.recomputing if cut.unkept else blocked.backward
            self._backward = back.script.on(cut)
            self.reads = [i in back.reads for i in range(len(blocked.wiring.sources))]
            self._gradients = [
                self._maker(source.extent, source.shape) if i in back.writes else None
                for i, source in enumerate(blocked.wiring.sources)
            ]

    def __call__(self, sources: list[Any]) -> list[Tensor]:
        return list(_apply(self, *sources)) if self._trains else self.forward(_dense(sources), None)

    def forward(self, sources: list[Tensor], kept: Tensor | None) -> list[Tensor]:
        results = [make() for make in self._results]
        self._forward([kept, *sources, *self._numbers, *results])
        if self._layout.has_copies:
            self._layout.fill_copies(results[self.blocked.loop.states :])
        return results

    def backward(
        self, saved: list[Any], grads: list[Any], needed: Sequence[bool]
    ) -> list[Tensor | None]:
        """`saved` is what was kept, and the sources. Only a state's gradient may be needless."""
        states = self.blocked.loop.states
        found = [
            make() if make and (i >= states or needed[i]) else None
            for i, make in enumerate(self._gradients)
        ]
        self._backward([*saved, *self._back.numbers, *grads, *found])
        return found

    def _maker(self, extent: Extent, shape: tuple[int, ...]) -> Callable[[], Tensor]:
        layout, like = self._layout, self.blocked.like
        if extent is Extent.SEQUENCE:
            return layout.allocator(shape, like)
        return allocator((layout.batch, *shape) if extent is Extent.ROWS else shape, like)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, prepared: Prepared, *sources: Tensor | None) -> tuple[Tensor, ...]:
        tensors, kept = _dense(sources), prepared.new_kept()
        results = prepared.forward(tensors, kept)
        ctx.prepared = prepared
        ctx.save_for_backward(
            kept, *[t if read else None for t, read in zip(tensors, prepared.reads, strict=True)]
        )
        ctx.set_materialize_grads(False)
        if prepared.blocked.constant:
            ctx.mark_non_differentiable(*(results[i] for i in prepared.blocked.constant))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        check_plain_backward(*grads)
        saved, needed = _dense(ctx.saved_tensors), ctx.needs_input_grad[1:]
        return None, *ctx.prepared.backward(saved, _dense(grads), needed)


# `Function.apply` spends 4 microseconds on `torch.func`, under which no plan runs.
_apply = super(torch.autograd.Function, _Differentiable).apply


def _dense(tensors: Sequence[Any]) -> list[Any]:
    return [None if t is None else t.resolve_neg().contiguous() for t in tensors]
