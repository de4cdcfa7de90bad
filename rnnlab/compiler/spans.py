"""Runs a long sequence as several spans of steps, to bound the memory that it needs at one time.

What only passes between stages, such as hoisted products and their gradients, then exists for one
span alone, and what the backward pass has used is freed as it goes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.target import Target
from rnnlab.kernels.memory import empty_large

# A span costs a fraction of a millisecond of Python, and a few passes over the weights. It must
# hold enough bytes to hide the first, and enough rows and steps to hide the second and the states.
MIN_SPAN_BYTES, MIN_SPAN_ROWS, MIN_SPAN_STEPS = 16 << 20, 1024, 24
# Four bring a gated cell below the plain loop's peak. A GPU would outrun the Python of more.
MAX_CPU_SPANS, MAX_GPU_SPANS = 16, 4


def divide(
    steps: int, batch: int, row_bytes: int, target: Target, mask: Tensor | None
) -> list[int]:
    """The length of each span. With a mask, spans have about equally many real steps, and some."""
    if not row_bytes:
        return [steps]
    rows = steps * batch if mask is None else int(mask.sum())
    most = MAX_GPU_SPANS if target.is_gpu else MAX_CPU_SPANS
    count = min(
        most, steps // MIN_SPAN_STEPS, rows // MIN_SPAN_ROWS, rows * row_bytes // MIN_SPAN_BYTES
    )
    if count < 2:
        return [steps]
    if mask is None:
        starts = {steps * i // count for i in range(1, count)}
    else:
        done = mask.sum(dim=1).cumsum(dim=0)
        found = torch.searchsorted(done, torch.arange(1, count, device="cpu") * rows // count)
        starts = {step + 1 for step in found.tolist() if done[step] < rows}
    return [end - start for start, end in pairwise([0, *sorted(starts), steps])]


class Joined:
    """A sequence that is filled span by span. Unlike `cat`, it never holds the values twice."""

    def __init__(self, steps: int) -> None:
        self._steps, self._filled = steps, 0
        self._traces: list[Tensor] = []

    def append(self, span: Tensor) -> None:
        if not self._traces:
            self._whole = empty_large((self._steps, *span.shape[1:]), span)
        self._whole[self._filled : self._filled + len(span)] = span.detach()
        self._filled += len(span)
        self._traces.append(_Trace.apply(span))

    def result(self) -> Tensor:
        return _Join.apply([self._whole], *self._traces)


class _Trace(torch.autograd.Function):
    """Stands for a tensor in autograd's graph, with none of its memory."""

    @staticmethod
    def forward(ctx: Any, span: Tensor) -> Tensor:
        return span.new_empty(()).expand(span.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Sequence[Tensor], *traces: Tensor) -> Tensor:
        ctx.lengths = list(map(len, traces))
        return whole[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *grad.split(ctx.lengths)
