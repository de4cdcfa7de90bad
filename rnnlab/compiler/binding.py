"""A one-step kernel's arguments, worked out once, with those that change left open."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, cast

import torch
from torch import Tensor

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.routine_cpu import CpuRoutine
from rnnlab.kernels.cpu.in_place import describe_matrix, routines_in_place
from rnnlab.kernels.cpu.launch import Launch

Workspace = tuple[Launch, list[Tensor]]


class Binding:
    """Points a loop's kernel at weights, which it will read in place.

    Each of the loop's inputs is in `fixed`, as a tensor, or in `given`, as its position among the
    arguments of a call.
    """

    def __init__(
        self, loop: FusedLoop, batch: int, fixed: Mapping[int, Tensor], given: Mapping[int, int]
    ) -> None:
        routine = cast(CpuRoutine, loop.inference)
        source, buffers, like = routine.source, loop.programs.inputs, routine.numbers
        if not all(i in fixed for i, _ in source.weights):
            raise CompileError("a product's matrix is part of the state")
        matrices = [describe_matrix(fixed[i]) for i, _ in source.weights]
        vectors = {buffers[i]: tensor for i, tensor in fixed.items() if i in buffers}
        if any(m is None for m in matrices) or not all(map(Tensor.is_contiguous, vectors.values())):
            raise CompileError("a weight is not contiguous")

        multiply = routines_in_place(loop.dtype).multiply
        leading: list[Any] = [1, multiply, Layout(1, batch).table(1), like, *matrices]
        arguments = leading + [vectors.get(buffer, like) for buffer in source.buffers]
        self._launch = routine.kernel.prepare(*arguments)
        self._kept_alive = arguments, fixed

        # The buffers that `like` stands in for above are those of a call, its results, and scratch.
        slots = {b: len(leading) + i for i, b in enumerate(source.buffers) if b not in vectors}
        self._given = [
            (slots.pop(buffers[i]), at) for i, at in given.items() if buffers[i] in slots
        ]
        results = [following for _, following in routine.program.swaps] + loop.programs.outputs
        self._result_slots = [slots.pop(buffer) for buffer in results]
        self._scratch = {slot: like.new_empty(batch, b.width) for b, slot in slots.items()}
        templates = [like.new_empty(batch, *shape) for _, shape, _ in loop.results]
        self._states, self._outputs = templates[: loop.states], templates[loop.states :]
        self._casts = [(i, r[2]) for i, r in enumerate(loop.results) if r[2] != loop.dtype]
        self._dtype = loop.dtype

    def workspace(self) -> Workspace:
        """A launch and its scratch memory, for one thread of Python."""
        launch, memory = copy(self._launch), list(map(torch.empty_like, self._scratch.values()))
        for slot, tensor in zip(self._scratch, memory, strict=True):
            launch.point(slot, tensor)
        return launch, memory

    def new_states(self) -> list[Tensor]:
        return list(map(torch.empty_like, self._states))

    def __call__(
        self, arguments: Sequence[Tensor], workspace: Workspace, states: list[Tensor]
    ) -> list[Tensor]:
        """The next states, which it writes into `states`, and then the outputs."""
        launch, copies = workspace[0], []
        for slot, position in self._given:
            tensor = arguments[position]
            if tensor.dtype is not self._dtype or not tensor.is_contiguous():
                copies.append(tensor := tensor.to(self._dtype).contiguous())
            launch.point(slot, tensor)
        results = [*states, *map(torch.empty_like, self._outputs)]
        for slot, result in zip(self._result_slots, results, strict=True):
            launch.point(slot, result)
        launch()
        for i, dtype in self._casts:
            results[i] = results[i].to(dtype)
        return results
