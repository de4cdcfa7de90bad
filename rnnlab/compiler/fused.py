"""Runs one loop as generated CPU code, forward and backward, inside autograd."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.differentiate import differentiate
from rnnlab.compiler.emit_cpu import emit
from rnnlab.compiler.errors import NO_SECOND_DERIVATIVE
from rnnlab.compiler.graph import spec
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.partition import partition
from rnnlab.compiler.product import weight_gradient
from rnnlab.compiler.program import Buffer, Extent, Program
from rnnlab.compiler.schedule import Stage
from rnnlab.kernels.cpu.launch import Kernel, dtype_name, threads_for
from rnnlab.kernels.cpu.machine import VECTOR_BYTES
from rnnlab.kernels.cpu.matmul import multiply_routine, pack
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
        self, loop: Stage, batch: int, needs_grad: Collection[Node], per_row: Collection[Node]
    ) -> None:
        body = differentiate(loop, batch, needs_grad, per_row)
        self.dtype = body.dtype
        self.states = len(loop.carries)
        self.boundary = boundary(loop, per_row)
        extents = [extent for extent, _, _ in self.boundary]
        self.results = self.boundary[: self.states] + self.boundary[len(body.inputs) :]
        self.differentiable = [grad is not None for grad in body.result_grads]
        self.programs = partition(body, extents, self.states)
        self.inference = _Routine(self.programs.inference, self.dtype)
        self.training = _Routine(self.programs.training, self.dtype)
        self.backward = _Routine(self.programs.backward, self.dtype)

    @property
    def source(self) -> str:
        routines = [self.training, self.backward] if any(self.differentiable) else [self.inference]
        return "\n\n".join(routine.source.text for routine in routines)

    def __call__(self, layout: Layout, inputs: Sequence[Tensor]) -> list[Tensor]:
        """From the states, sequences and constants to the final states and the output sequences."""
        inputs = [
            (layout.sort_rows(tensor) if extent is Extent.ROWS else tensor).to(self.dtype)
            for tensor, (extent, _, _) in zip(inputs, self.boundary, strict=False)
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
        self, routine: "_Routine", layout: Layout, inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[Buffer, Tensor]]:
        memory = {buffer: inputs[i] for i, buffer in self.programs.inputs.items()}
        shapes = [shape for _, shape, _ in self.results[self.states :]]
        outputs = [empty_large((*layout.shape, *shape), inputs[0]) for shape in shapes]
        memory.update(zip(self.programs.outputs, outputs, strict=True))
        routine(layout, memory, dict(enumerate(inputs)))
        for output in outputs if layout.has_copies else ():
            output.flatten(0, 1)[layout.used :] = output[0, 0]
        states = [layout.last_written(memory[a], memory[b]) for a, b in routine.swaps]
        return states + outputs, memory


class _Routine:
    """One program: its source, its kernel, and the buffers that a call must supply or allocate."""

    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        self.swaps = program.swaps
        self.sums = {store.place.buffer for store in program.stores if store.add}
        self.source = emit(program, dtype_name(dtype), VECTOR_BYTES // dtype.itemsize)
        self.numbers = torch.tensor(self.source.numbers, dtype=dtype, device="cpu")
        self.kernel = Kernel(self.source.text, self.source.name)

    def __call__(
        self, layout: Layout, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> None:
        """Adds the buffers that `memory` lacks, and runs."""
        for pair in self.swaps:  # A short row's backward pass may start from either buffer.
            start = memory[pair[0]]
            memory.update({b: start.clone(memory_format=torch.contiguous_format) for b in pair})
        rows = {
            Extent.SEQUENCE: math.prod(layout.shape),
            Extent.ROWS: layout.batch,
            Extent.SHARED: 1,
        }
        for buffer in self.source.buffers:
            size = rows[buffer.extent], buffer.width
            if buffer not in memory:
                memory[buffer] = empty_large(size, self.numbers)
                if buffer in self.sums:
                    memory[buffer].zero_()
                elif layout.has_copies and buffer.extent is Extent.SEQUENCE:
                    memory[buffer][layout.used :] = 0
            elif memory[buffer].numel() != size[0] * size[1]:
                raise RuntimeError(f"{buffer.name} has {memory[buffer].numel()} values, not {size}")
            else:
                memory[buffer] = memory[buffer].resolve_neg().contiguous()
        panels = [pack(weights[i].t() if flip else weights[i]) for i, flip in self.source.weights]
        threads = threads_for(layout.used * self.source.work, at_most=layout.batch)
        table = layout.table(threads)
        fixed: list[Any] = [layout.steps, multiply_routine(self.numbers.dtype), table, self.numbers]
        buffers = (memory[buffer] for buffer in self.source.buffers)
        self.kernel(*fixed, *panels, *buffers, threads=threads, parts=len(table))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: FusedLoop, layout: Layout, *inputs: Tensor) -> tuple[Tensor, ...]:
        results, memory = loop.run_forward(loop.training, layout, inputs)
        ctx.loop, ctx.layout = loop, layout
        ctx.buffers = [
            b for b in (*loop.backward.source.buffers, loop.programs.saved) if b in memory
        ]
        ctx.weights = [i for i in range(len(inputs)) if i not in loop.programs.inputs]
        ctx.shapes = [tensor.shape for tensor in inputs]
        ctx.save_for_backward(*(memory[b] for b in ctx.buffers), *(inputs[i] for i in ctx.weights))
        constant = (r for r, flag in zip(results, loop.differentiable, strict=True) if not flag)
        ctx.mark_non_differentiable(*constant)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(NO_SECOND_DERIVATIVE)
        loop: FusedLoop = ctx.loop
        programs, saved = loop.programs, ctx.saved_tensors
        memory = dict(zip(ctx.buffers, saved, strict=False))
        weights = dict(zip(ctx.weights, saved[len(ctx.buffers) :], strict=True))
        memory.update({b: grads[i].to(loop.dtype) for i, b in programs.result_grads.items()})
        loop.backward(ctx.layout, memory, weights)
        found = {
            i: memory[pair[ctx.layout.steps % 2]] for i, pair in enumerate(loop.backward.swaps)
        }
        for i, buffer in programs.input_grads.items():
            shared = programs.inputs[i].extent is Extent.SHARED
            found[i] = (memory[buffer].sum(0) if shared else memory[buffer]).view(ctx.shapes[i])
        for i, columns, buffer in programs.weight_grads:
            if ctx.needs_input_grad[2 + i]:
                grad = weight_gradient(
                    memory[programs.saved][:, columns], memory[buffer], weights[i]
                )
                found[i] = found[i] + grad if i in found else grad
        return None, None, *(found.get(i) for i in range(len(ctx.shapes)))
