"""One step with no gradient, as a single kernel that reads the weights where they lie.

A planned loop hoists products and packs weights, which pays over a sequence. For one step of a few
rows, every PyTorch call would cost as much as the arithmetic.
"""

import operator
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.fx import Node

from rnnlab.compiler.binding import Binding
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation
from rnnlab.compiler.fused import FusedLoop
from rnnlab.compiler.graph import Trace, input_values, run_nodes
from rnnlab.compiler.routine_cpu import CpuRoutine
from rnnlab.compiler.schedule import whole_step
from rnnlab.compiler.trace import Call, Repeat
from rnnlab.compiler.trees import first_part, kind_of, unflatten
from rnnlab.compiler.watch import Watch

# Beyond this many multiply-adds, PyTorch's products on several threads are the faster.
MAX_WORK = 1 << 21


class StepKernel:
    """Raises `CompileError` if the whole step has no kernel, or is too large to gain from one."""

    binding: Binding

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._views: list[Node] = []
        fixed = set(trace.inputs) - set(trace.arguments)
        for node in trace.operations():
            is_view = node.target is operator.getitem or getattr(node.target, "is_view", False)
            if is_view and fixed.issuperset(node.all_input_nodes):
                self._views.append(node)
                fixed.add(node)
        self._stage = whole_step(trace, outside=self._views)
        self._loop = FusedLoop(self._stage, trace.batch, trace.target, (), trace.arguments)
        if cast(CpuRoutine, self._loop.inference).source.work * trace.batch > MAX_WORK:
            raise CompileError("the step is large enough for PyTorch")
        self._bound_to: list[Any] | None = None

    def bind(self, call: Call) -> bool:
        """Points the kernel at the call's weights; false if it cannot read them in place."""
        if self._bound_to != (places := _places(call.watch.tensors)):
            try:
                self.binding, self._bound_to = self._binding_for(call), places
            except CompileError:
                return False
        return True

    def _binding_for(self, call: Call) -> Binding:
        values = run_nodes(self._views, input_values(self.trace, call.tensors))
        storages = {weight.untyped_storage().data_ptr() for weight in call.watch.tensors}
        fixed, given, dtype = {}, {}, self._loop.dtype
        for i, node in enumerate(self._stage.inputs):
            tensor = values[node]
            if node in self.trace.arguments:
                given[i] = node.meta["position"]
            elif "literal" in node.meta:
                fixed[i] = tensor.to(dtype)
            elif tensor.untyped_storage().data_ptr() in storages and tensor.dtype == dtype:
                fixed[i] = tensor.detach()
            else:
                raise CompileError("a weight would be copied, and the copy would not follow it")
        return Binding(self._loop, call.batch, fixed, given)

    def run(self, call: Call) -> tuple[Any, Any]:
        binding, count = self.binding, len(call.states)
        results = binding(call.arguments, binding.workspace(), binding.new_states())
        outputs = unflatten(self.trace.output_form, [r.unsqueeze(0) for r in results[count:]])
        return outputs, unflatten(call.forms[1], results[:count])

    def repeat(self, call: Call) -> Repeat:
        return call.repeated_by(lambda other: self.run(other) if self.bind(other) else None)

    def explain(self) -> Explanation:
        return Explanation("compiled", "a single step runs as one kernel", (), self._loop.source)


class Guard:
    """Admits steps like that of the sequence `x`, while `module` stays as it is."""

    def __init__(self, module: nn.Module, x: Tensor) -> None:
        self._input = kind_of(x[0])
        self._watch = Watch(module)
        self._places = _places(self._watch.tensors)

    def admits(self, x: Any) -> bool:
        fits = kind_of(x) == self._input
        return fits and self._watch.holds() and _places(self._watch.tensors) == self._places


class Stepper:
    """Takes step after step from a call's state, while `layer` stays as it is.

    The step's outputs must be a tuple, of which `advance` returns the first part.
    """

    def __init__(self, kernel: StepKernel, call: Call, layer: nn.Module) -> None:
        (x,) = call.sequences
        self._guard, self._input = Guard(layer, x), kind_of(x)
        self._binding, self._workspace = kernel.binding, kernel.binding.workspace()
        self._states, self._state_form = call.states, call.forms[1]
        with torch.inference_mode(False):  # A state may be handed out after that mode has ended.
            self._buffers = kernel.binding.new_states(), kernel.binding.new_states()
        self._outputs = first_part(kernel.trace.output_form)

    def advance(self, x: Any) -> Any:
        """The output for `[batch, ...]`, or None if the input or the layer is not as it was."""
        return unflatten(self._outputs, self._take(x)) if self._guard.admits(x) else None

    def take_sequence(self, x: Any) -> Any:
        """As `advance`, from and to `[1, batch, ...]`, for a caller that guards the layer."""
        if kind_of(x) != self._input:
            return None
        return unflatten(self._outputs, [y.unsqueeze(0) for y in self._take(x)])

    def _take(self, x: Tensor) -> list[Tensor]:
        (free, used), count = self._buffers, len(self._states)
        results = self._binding([x, *self._states], self._workspace, free)
        self._states, self._buffers = results[:count], (used, free)
        return results[count:]

    def state(self) -> Any:
        """Its tensors outlast one more step. The step after that overwrites them."""
        return unflatten(self._state_form, self._states)


def _places(weights: Sequence[Tensor]) -> list[Any]:
    """Where weights lie. Assigning to `.data` moves one without any other sign."""
    return [*map(Tensor.data_ptr, weights), *map(Tensor.stride, weights)]
