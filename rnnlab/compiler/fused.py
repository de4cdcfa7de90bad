"""Runs one loop as generated code, forward and backward, inside autograd."""

from collections.abc import Collection, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.differentiate import differentiate
from rnnlab.compiler.errors import CompileError, check_plain_backward
from rnnlab.compiler.graph import spec
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.operations import aten
from rnnlab.compiler.partition import narrow_products, partition
from rnnlab.compiler.product import weight_gradient
from rnnlab.compiler.program import Buffer, Extent, Program
from rnnlab.compiler.routine import Routine
from rnnlab.compiler.routine_cpu import CpuRoutine
from rnnlab.compiler.schedule import Stage
from rnnlab.compiler.target import Target
from rnnlab.kernels.memory import empty_large


def boundary(
    loop: Stage, per_row: Collection[Node]
) -> list[tuple[Extent, tuple[int, ...], torch.dtype]]:
    """The extent, shape within a row and dtype of a loop's inputs, and then of its outputs."""

    def entry(node: Node, extent: Extent) -> tuple[Extent, tuple[int, ...], torch.dtype]:
        shape, dtype = spec(node)
        return extent, shape if extent is Extent.SHARED else shape[1:], dtype

    per_row = set(per_row) - set(loop.weights)
    return [
        *(entry(node, Extent.ROWS) for node in loop.carries),
        *(entry(node, Extent.SEQUENCE) for node in loop.sequences),
        *(
            entry(node, Extent.ROWS if node in per_row else Extent.SHARED)
            for node in loop.constants
        ),
        *(entry(node, Extent.SEQUENCE) for node in loop.outputs),
    ]


class FusedLoop:
    """The kernels of one loop. They serve any length and any batch size."""

    def __init__(
        self,
        loop: Stage,
        batch: int,
        target: Target,
        needs_grad: Collection[Node],
        per_row: Collection[Node],
    ) -> None:
        body = differentiate(loop, batch, needs_grad, per_row)
        self.dtype, self.target = body.dtype, target
        self.states = len(loop.carries)
        self.boundary = boundary(loop, per_row)
        extents = [extent for extent, _, _ in self.boundary]
        self.results = self.boundary[: self.states] + self.boundary[len(body.inputs) :]
        self.differentiable = [grad is not None for grad in body.result_grads]
        self.programs = partition(body, extents, self.states)
        self._dtypes = [self.dtype] * len(body.inputs)
        if target.is_gpu and target.narrow and self.dtype == torch.float32:
            products = [n for n in loop.sequences if n.target is aten.mm.default]
            narrow_products(self.programs, narrow := list(map(loop.inputs.index, products)))
            self._dtypes = [target.narrow if i in narrow else d for i, d in enumerate(self._dtypes)]
        # Making them now shows any obstacle while there is still a choice.
        self.routines = (
            {"forward": self.training, "backward": self.backward}
            if any(self.differentiable)
            else {"forward": self.inference}
        )

    @cached_property
    def inference(self) -> Routine:
        return self._routine(self.programs.inference)

    @cached_property
    def training(self) -> Routine:
        return self._routine(self.programs.training)

    @cached_property
    def backward(self) -> Routine:
        return self._routine(self.programs.backward)

    def _routine(self, program: Program) -> Routine:
        if not self.target.is_gpu:
            return CpuRoutine(program, self.dtype, self.target)
        if find_spec("triton") is None:
            raise CompileError("Triton is not installed")
        from rnnlab.compiler.gpu.routines import gpu_routine

        return gpu_routine(program, self.dtype, self.target)

    @property
    def row_bytes(self) -> int:
        """The memory for one step of one row."""
        used = {b for routine in self.routines.values() for b in routine.buffers}
        return self.dtype.itemsize * sum(b.width for b in used if b.extent is Extent.SEQUENCE)

    @property
    def source(self) -> str:
        return "\n\n".join(routine.text for routine in self.routines.values())

    @property
    def way(self) -> str:
        ways = {routine.way for routine in self.routines.values()}
        each = (f"{name} {routine.way}" for name, routine in self.routines.items())
        return ways.pop() if len(ways) == 1 else " and ".join(each)

    def __call__(self, layout: Layout, inputs: Sequence[Tensor]) -> list[Tensor]:
        """From the states, sequences and constants to the final states and the output sequences."""
        device = self.target.device  # A step on a GPU may read a scalar that lies on the CPU.
        inputs = [
            (layout.sort_rows(x) if extent is Extent.ROWS else x).to(device, dtype, True)
            for x, dtype, (extent, _, _) in zip(inputs, self._dtypes, self.boundary, strict=False)
        ]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            results = _Differentiable.apply(self, layout, *inputs)
        else:
            results, _ = self.run_forward(self.inference, layout, inputs)
        return [
            (layout.unsort_rows(result) if extent is Extent.ROWS else result).to(dtype)
            for result, (extent, _, dtype) in zip(results, self.results, strict=True)
        ]

    def run_forward(
        self, routine: Routine, layout: Layout, inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[Buffer, Tensor]]:
        memory = {buffer: inputs[i] for i, buffer in self.programs.inputs.items()}
        shapes = [shape for _, shape, _ in self.results[self.states :]]
        outputs = [empty_large((*layout.shape, *shape), inputs[0]) for shape in shapes]
        memory.update(zip(self.programs.outputs, outputs, strict=True))
        states = routine(layout, memory, dict(enumerate(inputs)))
        layout.fill_copies(outputs)
        return states + outputs, memory


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: FusedLoop, layout: Layout, *inputs: Tensor) -> tuple[Tensor, ...]:
        results, memory = loop.run_forward(loop.training, layout, inputs)
        ctx.loop, ctx.layout = loop, layout
        ctx.buffers = [b for b in (*loop.backward.buffers, loop.programs.saved) if b in memory]
        ctx.weights = [i for i in range(len(inputs)) if i not in loop.programs.inputs]
        ctx.shapes = [tensor.shape for tensor in inputs]
        ctx.save_for_backward(*(memory[b] for b in ctx.buffers), *(inputs[i] for i in ctx.weights))
        constant = (r for r, flag in zip(results, loop.differentiable, strict=True) if not flag)
        ctx.mark_non_differentiable(*constant)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_plain_backward(*grads)
        loop: FusedLoop = ctx.loop
        programs, saved = loop.programs, ctx.saved_tensors
        memory = dict(zip(ctx.buffers, saved, strict=False))
        weights = dict(zip(ctx.weights, saved[len(ctx.buffers) :], strict=True))
        memory.update({b: grads[i].to(loop.dtype) for i, b in programs.result_grads.items()})
        found = dict(enumerate(loop.backward(ctx.layout, memory, weights)))
        for i, buffer in programs.input_grads.items():
            shared = programs.inputs[i].extent is Extent.SHARED
            found[i] = (memory[buffer].sum(0) if shared else memory[buffer]).view(ctx.shapes[i])
        for i, *factors in programs.weight_grads:
            if ctx.needs_input_grad[2 + i]:
                operand, grad = (memory[buffer].narrow(1, *part) for buffer, *part in factors)
                grad = weight_gradient(operand, grad, weights[i])
                found[i] = found[i] + grad if i in found else grad
        return None, None, *(found.get(i) for i in range(len(ctx.shapes)))
