"""The memory that a stepwise loop's launches are bound to, and the graphs that replay them."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from rnnlab.compiler.gpu.stepwise import StepwiseWriter
from rnnlab.compiler.program import aligned_width
from rnnlab.kernels.triton.launch import Kernel
from rnnlab.kernels.triton.replay import Lane, Repeater

Multiplication = tuple[Tensor, Tensor, Tensor]


def capacity_for(batch: int) -> int:
    """1, 2, 3, 4, 6, 8, 12, ...: all of them take at most 3.5 times the largest's memory."""
    unit = 1 << max(0, (batch - 1).bit_length() - 2)
    return -(-batch // unit) * unit


class Workspace:
    """Holds nothing from one call to the next, so loops of the same source share one.

    Widths are padded with zeros, which gives any width the library's aligned products.
    """

    @classmethod
    def find(
        cls,
        lane: Lane,
        writer: StepwiseWriter,
        text: str,
        kernels: Sequence[Kernel],
        dtype: torch.dtype,
        batch: int,
    ) -> "Workspace":
        rows = capacity_for(batch)
        # A graph keeps the library's choice of TF32, too.
        key = text, repr((writer.rounds, writer.shapes)), rows, dtype, _precision_switches()
        with torch.inference_mode(False):
            return lane.shared(key, partial(cls, lane, writer, kernels, dtype, rows))

    def __init__(
        self,
        lane: Lane,
        writer: StepwiseWriter,
        kernels: Sequence[Kernel],
        dtype: torch.dtype,
        rows: int,
    ) -> None:
        zeros = partial(torch.zeros, dtype=dtype, device=lane.device)
        self.table = zeros(3 + len(writer.buffers), dtype=torch.int64)
        self.position = zeros(rows, dtype=torch.int64)
        operands, products = (zeros(rows, b.width or 1) for b in (writer.operands, writer.products))
        # Stored as a linear layer stores them, and once for the forward and the backward pass.
        self._weights = {
            i: lane.shared((i, shape, dtype), partial(zeros, *map(aligned_width, shape[::-1])))
            for i, shape in writer.shapes.items()
        }
        rounds: list[list[Multiplication]] = [[] for _ in kernels]
        for number, found in writer.rounds.items():
            for start, (i, transposed), end in found:
                weight = self._weights[i] if transposed else self._weights[i].t()
                operand = operands.narrow(1, start, weight.shape[0])
                rounds[number].append((operand, weight, products.narrow(1, end, weight.shape[1])))
        launches = [
            partial(k, rows, self.table, self.position, operands, products) for k in kernels
        ]

        def step() -> None:
            for multiplications, launch in zip(rounds, launches, strict=True):
                for operand, weight, result in multiplications:
                    torch.mm(operand, weight, out=result)
                launch()

        self._begin, self._repeat = launches[-1], Repeater(lane, step)

    def take(self, weights: Mapping[int, Tensor]) -> None:
        for position, copy in self._weights.items():
            depth, width = weights[position].shape
            copy[:width, :depth] = weights[position].detach().t()

    def run(self, steps: int) -> None:
        self._begin()
        self._repeat(steps)


def _precision_switches() -> tuple[object, ...]:
    matmul = torch.backends.cuda.matmul
    return (
        matmul.fp32_precision,
        matmul.allow_bf16_reduced_precision_reduction,
        matmul.allow_fp16_reduced_precision_reduction,
    )
