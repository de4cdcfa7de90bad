"""Runs one loop as generated CPU code, forward and backward, inside autograd."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.differentiate import differentiate, is_per_row
from rnnlab.compiler.emit_cpu import emit
from rnnlab.compiler.graph import spec
from rnnlab.compiler.partition import partition
from rnnlab.compiler.product import weight_gradient
from rnnlab.compiler.program import Buffer, Extent, Program
from rnnlab.compiler.schedule import Stage
from rnnlab.kernels.cpu.launch import Kernel, dtype_name, threads_for
from rnnlab.kernels.cpu.machine import VECTOR_BYTES
from rnnlab.kernels.cpu.matmul import multiply_routine, pack

# A thread takes this many rows through all steps together: enough to share each read of a weight,
# few enough for their gates to stay in the L2 cache.
MAX_ROWS = 48


def boundary(loop: Stage, batch: int) -> list[tuple[Extent, tuple[int, ...], torch.dtype]]:
    """The extent, shape within a row and dtype of a loop's inputs, and then of its outputs."""

    def entry(node: Node, extent: Extent) -> tuple[Extent, tuple[int, ...], torch.dtype]:
        shape, dtype = spec(node)
        return extent, shape if extent is Extent.SHARED else shape[1:], dtype

    per_row = {c for c in loop.constants if is_per_row(c, batch) and c not in loop.weights}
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

    def __init__(self, loop: Stage, batch: int, needs_grad: Collection[Node]) -> None:
        body = differentiate(loop, batch, needs_grad)
        self.dtype = body.dtype
        self.states = len(loop.carries)
        self.boundary = boundary(loop, batch)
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

    def __call__(self, steps: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        """From the states, sequences and constants to the final states and the output sequences."""
        inputs = [tensor.to(self.dtype) for tensor in inputs]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            results = _Differentiable.apply(self, steps, *inputs)
        else:
            results, _ = self.run_forward(self.inference, steps, inputs)
        return [r.to(dtype) for r, (_, _, dtype) in zip(results, self.results, strict=True)]

    def run_forward(
        self, routine: "_Routine", steps: int, inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[Buffer, Tensor]]:
        batch = len(inputs[0])
        memory = {buffer: inputs[i] for i, buffer in self.programs.inputs.items()}
        sizes = [(steps, batch, *shape) for _, shape, _ in self.results[self.states :]]
        outputs = [inputs[0].new_empty(size) for size in sizes]
        memory.update(zip(self.programs.outputs, outputs, strict=True))
        return routine(steps, batch, memory, dict(enumerate(inputs))) + outputs, memory


class _Routine:
    """One program: its source, its kernel, and the buffers that a call must supply or allocate."""

    def __init__(self, program: Program, dtype: torch.dtype) -> None:
        self.swaps = program.swaps
        self.sums = {store.place.buffer for store in program.stores if store.add}
        self.source = emit(program, dtype_name(dtype), VECTOR_BYTES // dtype.itemsize)
        self.numbers = torch.tensor(self.source.numbers, dtype=dtype, device="cpu")
        self.kernel = Kernel(self.source.text, self.source.name)

    def __call__(
        self, steps: int, batch: int, memory: dict[Buffer, Tensor], weights: Mapping[int, Tensor]
    ) -> list[Tensor]:
        """Adds the buffers that `memory` lacks, runs, and returns the carried values at the end."""
        for current, following in self.swaps:
            memory[current] = memory[current].clone(memory_format=torch.contiguous_format)
            memory[following] = torch.empty_like(memory[current])
        rows = {Extent.SEQUENCE: steps * batch, Extent.ROWS: batch, Extent.SHARED: 1}
        for buffer in self.source.buffers:
            size = rows[buffer.extent], buffer.width
            if buffer not in memory:
                allocate = self.numbers.new_zeros if buffer in self.sums else self.numbers.new_empty
                memory[buffer] = allocate(size)
            elif memory[buffer].numel() != size[0] * size[1]:
                raise RuntimeError(f"{buffer.name} has {memory[buffer].numel()} values, not {size}")
            else:
                memory[buffer] = memory[buffer].resolve_neg().contiguous()
        panels = [pack(weights[i].t() if flip else weights[i]) for i, flip in self.source.weights]
        threads = threads_for(steps * batch * self.source.work, at_most=batch)
        self.kernel(
            steps,
            batch,
            multiply_routine(self.numbers.dtype),
            self.numbers,
            *panels,
            *(memory[buffer] for buffer in self.source.buffers),
            threads=threads,
            parts=threads * -(-batch // (threads * MAX_ROWS)),
        )
        return [memory[pair[steps % 2]] for pair in self.swaps]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: FusedLoop, steps: int, *inputs: Tensor) -> tuple[Tensor, ...]:
        results, memory = loop.run_forward(loop.training, steps, inputs)
        ctx.loop, ctx.steps = loop, steps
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
            raise RuntimeError(
                "A compiled loop has no second derivative (create_graph=True). "
                "Use backend='eager' for this layer."
            )
        loop: FusedLoop = ctx.loop
        programs, saved = loop.programs, ctx.saved_tensors
        memory = dict(zip(ctx.buffers, saved, strict=False))
        weights = dict(zip(ctx.weights, saved[len(ctx.buffers) :], strict=True))
        memory.update({b: grads[i].to(loop.dtype) for i, b in programs.result_grads.items()})
        found = dict(enumerate(loop.backward(ctx.steps, len(grads[0]), memory, weights)))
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
