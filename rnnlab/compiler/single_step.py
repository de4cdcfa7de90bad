"""One step with no gradient, as a single kernel that reads the weights where they lie.

A planned loop hoists products and packs weights, which pays over a sequence. For one step of a few
rows, every PyTorch call would cost as much as the arithmetic.
"""

import operator
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Node

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.graph import Trace, input_values, run_nodes
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.schedule import whole_step
from rnnlab.compiler.trace import Call
from rnnlab.compiler.watch import Watch
from rnnlab.kernels.cpu.matvec import describe_matrix, matvec_routine

# Beyond this many multiply-adds, PyTorch's products on several threads are the faster.
MAX_WORK = 1 << 21


class StepKernel:
    """Raises `CompileError` if the whole step has no kernel, or is too large to gain from one."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.views: list[Node] = []
        fixed = set(trace.inputs) - set(trace.arguments)
        for node in trace.operations():
            is_view = node.target is operator.getitem or getattr(node.target, "is_view", False)
            if is_view and fixed.issuperset(node.all_input_nodes):
                self.views.append(node)
                fixed.add(node)
        self.stage = whole_step(trace, outside=self.views)
        self.loop = FusedLoop(self.stage, trace.batch, needs_grad=(), per_row=trace.arguments)
        if self.loop.inference.source.work * trace.batch > MAX_WORK:
            raise CompileError("the step is large enough for PyTorch")
        self._binding: _Binding | None = None

    def bind(self, call: Call) -> bool:
        """Points the kernel at the call's weights; false if it cannot read them in place."""
        if self._binding is None or not self._binding.serves(call.watch.tensors):
            try:
                self._binding = _Binding(self, call)
            except CompileError:
                self._binding = None
        return self._binding is not None

    def run(self, call: Call) -> tuple[Any, Any]:
        assert self._binding is not None
        results = self._binding(call.arguments, self._binding.new_scratch())
        count = len(call.states)
        outputs = self.trace.output_structure.unflatten([r.unsqueeze(0) for r in results[count:]])
        return outputs, call.structures[1].unflatten(results[:count])

    def stepper(self, call: Call, layer: nn.Module, pick: Callable[[Any], Any]) -> "Stepper":
        assert self._binding is not None
        structure = self.trace.output_structure
        bare = isinstance(
            pick(structure.unflatten([torch.empty(0)] * structure.num_leaves)), Tensor
        )
        output = operator.itemgetter(0) if bare else lambda flat: pick(structure.unflatten(flat))
        return Stepper(self._binding, call, Watch(layer), output)

    def explain(self) -> Explanation:
        return Explanation("compiled", "a single step runs as one kernel", (), self.loop.source)


class _Binding:
    """The kernel's arguments, with those that change from step to step left open."""

    def __init__(self, step: StepKernel, call: Call) -> None:
        loop, source = step.loop, step.loop.inference.source
        self.dtype = loop.dtype
        self.weights = call.watch.tensors
        self.addresses = list(map(Tensor.data_ptr, self.weights))
        values = run_nodes(step.views, input_values(step.trace, call.tensors))
        inputs = [values[node] for node in step.stage.inputs]
        # A copy would not follow the weights, so every operand must be a view of the right kind.
        storages = {weight.untyped_storage().data_ptr() for weight in self.weights}
        memory: dict[Any, Any] = {}
        for i, (node, tensor) in enumerate(zip(step.stage.inputs, inputs, strict=True)):
            buffer = loop.programs.inputs.get(i)
            if node in step.trace.arguments and buffer is not None:
                memory[buffer] = node.meta["position"]
            elif "literal" in node.meta and buffer is not None:
                memory[buffer] = tensor.to(self.dtype).contiguous()
            elif tensor.untyped_storage().data_ptr() not in storages or tensor.dtype != self.dtype:
                raise CompileError("a weight would have to be copied")
            elif buffer is not None:
                memory[buffer] = tensor
                if not tensor.is_contiguous():
                    raise CompileError("a weight is not contiguous")
        matrices: list[Any] = [describe_matrix(inputs[i]) for i, _ in source.weights]
        if any(matrix is None for matrix in matrices):
            raise CompileError("a weight is not contiguous")

        like = loop.inference.numbers
        results = [following for _, following in loop.inference.swaps] + loop.programs.outputs
        self.templates = [like.new_empty(call.batch, *shape) for _, shape, _ in loop.results]
        self.casts = [
            (i, dtype) for i, (_, _, dtype) in enumerate(loop.results) if dtype != self.dtype
        ]
        fixed: list[Any] = [
            1,
            matvec_routine(self.dtype),
            Layout(1, call.batch).table(1),
            like,
            *matrices,
        ]
        slot = {buffer: len(fixed) + i for i, buffer in enumerate(source.buffers)}
        self.given = [
            (slot[b], at) for b, at in memory.items() if isinstance(at, int) and b in slot
        ]
        self.results = [slot[buffer] for buffer in results]
        self.scratch = [
            (slot[b], (call.batch, b.width)) for b in slot if b not in memory and b not in results
        ]
        buffers = (memory[b] if isinstance(memory.get(b), Tensor) else like for b in source.buffers)
        self.held = inputs, [*fixed, *buffers]
        self.launch = loop.inference.kernel.prepare(*self.held[1])

    def serves(self, weights: Sequence[Tensor]) -> bool:
        return weights is self.weights and self.addresses == list(map(Tensor.data_ptr, weights))

    def new_scratch(self) -> tuple[Any, list[Tensor]]:
        """A launch and its working memory, for one thread of Python."""
        launch, memory = copy(self.launch), []
        for slot, size in self.scratch:
            memory.append(self.templates[0].new_empty(size))
            launch.point(slot, memory[-1])
        return launch, memory

    def __call__(self, arguments: Sequence[Tensor], scratch: tuple[Any, Any]) -> list[Tensor]:
        """The next states and then the outputs."""
        launch, held = scratch[0], []
        for slot, position in self.given:
            tensor = arguments[position]
            if tensor.dtype is not self.dtype or not tensor.is_contiguous():
                held.append(tensor := tensor.to(self.dtype).contiguous())
            launch.point(slot, tensor)
        results = [torch.empty_like(template) for template in self.templates]
        for slot, result in zip(self.results, results, strict=True):
            launch.point(slot, result)
        launch()
        for i, dtype in self.casts:
            results[i] = results[i].to(dtype)
        return results


class Stepper:
    """Takes step after step from one state, on `[batch, ...]` inputs like the first."""

    def __init__(
        self, binding: _Binding, call: Call, watch: Watch, output: Callable[..., Any]
    ) -> None:
        (x,) = call.sequences
        self._binding = binding
        self._scratch = binding.new_scratch()
        self._watch = watch
        self._input = Tensor, x.shape[1:], x.dtype, True, torch.strided
        self._states = call.states
        self._structure = call.structures[1]
        self._output = output

    def advance(self, x: Any) -> Any:
        """The step's output, or None if the input or the layer is no longer what this is for."""
        binding = self._binding
        suits = type(x) is Tensor and (Tensor, x.shape, x.dtype, x.is_cpu, x.layout) == self._input
        if not suits or not self._watch.holds() or not binding.serves(binding.weights):
            return None
        count = len(self._states)
        results = binding([x, *self._states], self._scratch)
        self._states = results[:count]
        return self._output(results[count:])

    def state(self) -> Any:
        return self._structure.unflatten(self._states)
