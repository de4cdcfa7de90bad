"""Runs a program as one Numba kernel, with the rows of the batch shared among threads."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.emit_cpu import emit
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Buffer, Program
from rnnlab.compiler.routine import Routine
from rnnlab.compiler.target import Target
from rnnlab.kernels.cpu.launch import Kernel, dtype_name, threads_for
from rnnlab.kernels.cpu.machine import VECTOR_BYTES
from rnnlab.kernels.cpu.matmul import multiply_routine, pack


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
        panels = [pack(weights[i].t() if flip else weights[i]) for i, flip in self.source.weights]
        threads = threads_for(layout.used * self.source.work, at_most=layout.batch)
        table = layout.table(threads)
        fixed: list[Any] = [layout.steps, multiply_routine(self.dtype), table, self.numbers]
        buffers = (memory[buffer] for buffer in self.buffers)
        self.kernel(*fixed, *panels, *buffers, threads=threads, parts=len(table))
        if self.program.reverse:  # All rows end together, at the first step.
            return [memory[pair[layout.steps % 2]] for pair in self.program.swaps]
        return [layout.last_written(memory[a], memory[b]) for a, b in self.program.swaps]
