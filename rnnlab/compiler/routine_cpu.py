"""Runs a program as one Numba kernel, with the rows of the batch shared among threads."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.emit_cpu import emit
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Buffer, Program
from rnnlab.compiler.routine import Routine
from rnnlab.compiler.target import Target
from rnnlab.kernels.cpu.handover import run_with_helpers
from rnnlab.kernels.cpu.launch import OPENMP_TEAM, Kernel, dtype_name, threads_for
from rnnlab.kernels.cpu.machine import VECTOR_BYTES
from rnnlab.kernels.cpu.matmul import pack
from rnnlab.kernels.cpu.panels import routines
from rnnlab.kernels.cpu.team import READING_ROWS, on_team

# With this many rows, a thread spends longer on arithmetic than on reading the whole weight.
ROWS_PER_THREAD = 6


def column_threads(sizes: Sequence[int], rows: int) -> int:
    """How many threads should share the columns of weights of these `sizes`, not the rows."""
    if not sizes or OPENMP_TEAM is None:
        return 1
    threads = threads_for(READING_ROWS * sum(sizes) // len(sizes), at_most=max(sizes))
    return threads if rows < ROWS_PER_THREAD * threads else 1


class CpuRoutine(Routine):
    def __init__(self, program: Program, dtype: torch.dtype, target: Target) -> None:
        super().__init__(program, dtype, target)
        self.source = emit(program, dtype_name(dtype), VECTOR_BYTES // dtype.itemsize)
        self.text, self.buffers = self.source.text, self.source.buffers
        self.numbers = torch.tensor(self.source.numbers, dtype=dtype, device="cpu")
        self.kernel = Kernel(self.source.text, self.source.name)

    def __call__(
        self, layout: Layout, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> list[Tensor]:
        self._provide_to_alternate(layout, memory, self.numbers)
        using = routines(self.dtype, self.target.narrow)
        matrices = [weights[i].t() if flip else weights[i] for i, flip in self.source.weights]
        panels = [pack(matrix, using) for matrix in matrices]
        threads = threads_for(layout.used * self.source.work, at_most=layout.batch)
        if shares_products := column_threads([m.numel() for m in matrices], layout.batch) > 1:
            using, threads = on_team(using, self.dtype), 1
        table = layout.table(threads)
        fixed: list[Any] = [layout.steps, using.multiply, table, self.numbers]
        buffers = (memory[buffer] for buffer in self.buffers)
        launch = self.kernel.prepare(*fixed, *panels, *buffers)
        if shares_products:
            run_with_helpers(launch, len(table))
        else:
            launch(threads, len(table))
        if self.program.reverse:  # All rows end together, at the first step.
            return [memory[pair[layout.steps % 2]] for pair in self.program.swaps]
        return [layout.last_written(memory[a], memory[b]) for a, b in self.program.swaps]
