"""A program made runnable: what a loop needs of any back end."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Buffer, Extent, Program
from rnnlab.compiler.target import Target
from rnnlab.kernels.memory import empty_large


class Routine:
    way = "one kernel"
    """How it runs, in words."""
    text: str
    """The generated source."""
    buffers: list[Buffer]
    """Those that the code reads or writes."""

    def __init__(self, program: Program, dtype: torch.dtype, target: Target) -> None:
        self.program, self.dtype, self.target = program, dtype, target
        self.sums = {store.place.buffer for store in program.stores if store.add}

    def __call__(
        self, layout: Layout, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> list[Tensor]:
        """Runs all steps, and returns what the first buffer of each swap has become."""
        raise NotImplementedError

    def dtype_of(self, buffer: Buffer) -> torch.dtype:
        return self.target.narrow if buffer.narrow and self.target.narrow else self.dtype

    def _provide(self, layout: Layout, memory: dict[Buffer, Tensor], like: Tensor) -> None:
        """Adds the buffers that `memory` lacks, and lays out the others as the code expects."""
        rows = {
            Extent.SEQUENCE: math.prod(layout.shape),
            Extent.ROWS: layout.batch,
            Extent.SHARED: 1,
        }
        for buffer in self.buffers:
            size = rows[buffer.extent], buffer.width
            if buffer not in memory:
                memory[buffer] = empty_large(size, like, self.dtype_of(buffer))
                if layout.has_copies and buffer.extent is Extent.SEQUENCE:
                    memory[buffer][layout.used :] = 0
            elif memory[buffer].numel() != size[0] * size[1]:
                raise RuntimeError(f"{buffer.name} has {memory[buffer].numel()} values, not {size}")
            else:
                memory[buffer] = memory[buffer].resolve_neg().contiguous()

    def _provide_to_alternate(
        self, layout: Layout, memory: dict[Buffer, Tensor], like: Tensor
    ) -> None:
        """As `_provide`, for code that keeps states and sums in memory from step to step."""
        for pair in self.program.swaps:  # A short row's backward pass may start from either buffer.
            start = memory[pair[0]]
            memory.update({b: start.clone(memory_format=torch.contiguous_format) for b in pair})
        memory.update({b: like.new_zeros(layout.batch, b.width) for b in self.sums})
        self._provide(layout, memory, like)
