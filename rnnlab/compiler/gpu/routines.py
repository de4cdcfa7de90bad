"""Finds the first way of running a program that fits the card, and launches it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.gpu.affine import NotLinear
from rnnlab.compiler.gpu.persistent import PersistentWriter
from rnnlab.compiler.gpu.scan import ScanWriter
from rnnlab.compiler.gpu.stepwise import StepwiseWriter
from rnnlab.compiler.gpu.workspace import Workspace
from rnnlab.compiler.gpu.writer import Source
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.program import Buffer, Program
from rnnlab.compiler.routine import Routine
from rnnlab.compiler.target import KERNEL_WAYS, Target
from rnnlab.kernels.cpu.launch import dtype_name
from rnnlab.kernels.triton.launch import DoesNotFit, Kernel, aligned
from rnnlab.kernels.triton.replay import Lane, current_lane, on_device


def gpu_routine(program: Program, dtype: torch.dtype, target: Target) -> Routine:
    failures = []
    ways = [way for way in KERNEL_WAYS if way in (target.ways or ())]
    for way in ways:
        try:
            with on_device(target.device):
                routine = (
                    _Stepwise(program, dtype, target)
                    if way == "stepwise"
                    else _SingleLaunch(program, dtype, target, way)
                )
        except (CompileError, DoesNotFit) as error:
            if not isinstance(error, NotLinear) or len(ways) == 1:
                failures.append(f"not {way}: {error}")
            continue
        routine.way += f" ({'; '.join(failures)})" if failures else ""
        return routine
    raise CompileError("; ".join(failures) or "no generated kernel is among the ways allowed")


class _GpuRoutine(Routine):
    def _adopt(self, source: Source) -> None:
        self._source, self.text, self.buffers = source, source.text, source.buffers
        # One more, since an empty tensor has no address.
        numbers = torch.tensor([*source.numbers, 0], dtype=self.dtype, device="cpu")
        self.numbers = numbers.to(self.target.device, non_blocking=True)

    def _kernel(self, name: str, *arguments: Any, may_spill: bool = False) -> Kernel:
        source = self._source
        # float64 is for checking results, and should check the way that float32 takes.
        may_spill = may_spill or self.dtype == torch.float64
        return Kernel(source.text, name, arguments, source.threads, source.exact, may_spill)

    def _buffer_types(self) -> list[torch.dtype]:
        return [self.dtype_of(buffer) for buffer in self.buffers]


class _SingleLaunch(_GpuRoutine):
    """Reads the states from the first buffer of each swap, and leaves them in the second."""

    def __init__(self, program: Program, dtype: torch.dtype, target: Target, way: str) -> None:
        super().__init__(program, dtype, target)
        self.way = "a parallel scan" if way == "scan" else "one persistent kernel"
        writer = (ScanWriter if way == "scan" else PersistentWriter)(program, dtype_name(dtype))
        self._adopt(writer.write())
        self._weights, self._programs_per_row = list(writer.weights), writer.programs_per_row
        weights = [dtype, 0, 0] * len(self._weights)
        self._run = self._kernel(program.name, 0, 0, dtype, *weights, *self._buffer_types())

    def __call__(
        self, layout: Layout, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> list[Tensor]:
        for before, after in self.program.swaps:  # Autograd would keep a view from changing.
            memory[after] = memory[before].new_empty(memory[before].shape)
        self._provide(layout, memory, self.numbers)
        arguments: list[Any] = [layout.steps, layout.batch, self.numbers]
        for position in self._weights:
            weight = weights[position].resolve_neg()
            arguments += weight, *weight.stride()
        arguments += (aligned(memory[buffer]) for buffer in self.buffers)
        with on_device(self.target.device):
            self._run(layout.batch * self._programs_per_row, *arguments)
        return [memory[after] for _, after in self.program.swaps]


class _Stepwise(_GpuRoutine):
    def __init__(self, program: Program, dtype: torch.dtype, target: Target) -> None:
        super().__init__(program, dtype, target)
        narrow = target.narrow if dtype == torch.float32 else None
        self._writer = writer = StepwiseWriter(
            program, dtype_name(dtype), dtype_name(narrow or dtype)
        )
        self._adopt(writer.write())
        count = len(writer.launches)
        self.way = f"a CUDA graph of {count} kernel{'s' * (count > 1)} a step"
        self.way += " and the library's products" if writer.rounds else ""
        self._product_type = narrow or dtype
        counters = torch.int64, torch.int64
        self._point = self._kernel("point", *counters, 0, 0, dtype, *self._buffer_types())
        self._kernels = [
            self._kernel(name, *counters, *[self._product_type] * 2, may_spill=True)
            for name in writer.launches
        ]
        self._workspaces: set[Workspace] = set()

    def __call__(
        self, layout: Layout, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> list[Tensor]:
        self._provide_to_alternate(layout, memory, self.numbers)
        buffers = [aligned(memory[buffer]) for buffer in self.buffers]
        with on_device(self.target.device), current_lane(self.target.device) as lane:
            space = self._workspace(lane, layout.batch)
            space.take(weights)
            counts = layout.steps, layout.batch
            self._point(layout.batch, space.table, space.position, *counts, self.numbers, *buffers)
            space.run(layout.steps)
        return [memory[pair[layout.steps % 2]] for pair in self.program.swaps]

    def _workspace(self, lane: Lane, batch: int) -> Workspace:
        space = Workspace.find(
            lane, self._writer, self.text, self._kernels, self._product_type, batch
        )
        if lane.replays:
            self._workspaces.add(space)  # It lasts as long as some routine has a use for it.
        return space
