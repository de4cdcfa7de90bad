"""A scheduled step, ready to run on sequences of any length."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.differentiate import needing_gradients
from rnnlab.compiler.eager import run_eagerly
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.fused import FusedLoop, boundary
from rnnlab.compiler.graph import Trace, apply, run_nodes
from rnnlab.compiler.operations import MOVEMENTS, aten, family
from rnnlab.compiler.product import multiply_steps
from rnnlab.compiler.schedule import Kind, Stage, schedule


class Plan:
    """The `stages` of a trace, and for each loop its `kernels` or the `obstacles` to having any."""

    def __init__(self, trace: Trace, twin: "Plan | None" = None) -> None:
        """`twin` is a plan of the same program at another batch size, whose kernels serve here."""
        self.trace = trace
        self.varying = trace.varying()
        self.kernels: dict[Stage, FusedLoop] = {}
        self.obstacles: dict[Stage, str] = {}
        if twin is None or not self._borrow(twin):
            self._fuse()
        self._outputs = trace.outputs
        self._inputs = trace.graph.find_nodes(op="placeholder")
        last_use = {node: stage for stage in self.stages for node in stage.sequences}
        self._spent = {
            stage: [n for n, last in last_use.items() if last is stage and n not in self._outputs]
            for stage in self.stages
        }

    def _fuse(self) -> None:
        needs_grad = needing_gradients(self.trace) if torch.is_grad_enabled() else set()
        self.bare: set[Node] = set()
        while True:
            self.stages = schedule(self.trace, self.bare)
            self.kernels, self.obstacles = {}, {}
            for loop in self._loops():
                try:
                    with torch.inference_mode(False), torch.enable_grad():
                        self.kernels[loop] = FusedLoop(loop, self.trace.batch, needs_grad)
                except CompileError as error:
                    self.obstacles[loop] = str(error)
            # The obstacle may be something that the loop absorbed, so try it again without.
            failed = {state for loop in self.obstacles for state in loop.carries}
            if failed <= self.bare:
                return
            self.bare |= failed

    def _borrow(self, twin: "Plan") -> bool:
        states = zip(self.trace.states, twin.trace.states, strict=True)
        self.bare = {state for state, other in states if other in twin.bare}
        self.stages = schedule(self.trace, self.bare)
        for loop, other in zip(self._loops(), twin._loops(), strict=True):
            if other in twin.obstacles:
                self.obstacles[loop] = twin.obstacles[other]
            elif boundary(loop, self.trace.batch) == twin.kernels[other].boundary:
                self.kernels[loop] = twin.kernels[other]
            else:
                return False
        return True

    def _loops(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind is Kind.LOOP]

    def __call__(self, tensors: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        """From a call's flat tensors to its outputs and its flat final state."""
        steps = len(tensors[0])
        # A varying node has its values at all steps here; any other has its one value.
        values = {
            node: tensors[node.meta["position"]]
            if "position" in node.meta
            else node.meta["literal"]
            for node in self._inputs
        }
        states = {state: values[state] for state in self.trace.states}
        for stage in self.stages:
            self._run(stage, steps, values, states)
            for node in self._spent[stage]:
                del values[node]

        outputs: list[Tensor] = []
        for i, node in enumerate(self._outputs):
            # As in the plain loop, every output is contiguous and shares memory with nothing.
            computed = node.op == "call_function" and family(node.target) not in MOVEMENTS
            own = computed or any(node in loop.outputs for loop in self._loops())
            output = self._all_steps(node, steps, values)
            fresh = own and node in self.varying and node not in self._outputs[:i]
            outputs.append(output.contiguous() if fresh else _copy(output))
        return self.trace.output_structure.unflatten(outputs), list(states.values())

    def _run(
        self, stage: Stage, steps: int, values: dict[Node, Any], states: dict[Node, Tensor]
    ) -> None:
        if stage.kind is Kind.ONCE:
            run_nodes(stage.nodes, values)
        elif stage.kind is Kind.ALL_STEPS:
            for node in stage.nodes:
                values[node] = self._over_all_steps(node, values)
        elif stage.kind is Kind.DELAY:
            ((state, after),) = stage.carries.items()
            sequence = self._all_steps(after, steps, values)
            values[state] = torch.cat([states[state][None], sequence[:-1]])
            states[state] = _copy(sequence[-1])
        else:
            before = [states[state] for state in stage.carries]
            others = [values[node] for node in (*stage.sequences, *stage.constants)]
            if stage in self.kernels:
                results = self.kernels[stage](steps, before + others)
            else:
                results = _loop_in_pytorch(stage, steps, before, values)
            states.update(zip(stage.carries, results, strict=False))
            values.update(zip(stage.outputs, results[len(before) :], strict=True))

    def _all_steps(self, node: Node, steps: int, values: dict[Node, Any]) -> Tensor:
        value = values[node]
        return value if node in self.varying else value.expand(steps, *value.shape)

    def _over_all_steps(self, node: Node, values: dict[Node, Any]) -> Any:
        sources = node.all_input_nodes
        varying = [source for source in sources if source in self.varying]
        if node.target is operator.getitem:
            return apply(node, values)
        if node.target is aten.mm.default and node.args[1] not in self.varying:
            return multiply_steps(*(values[source] for source in sources))

        def one_step(*tensors: Tensor) -> Any:
            return apply(node, {**values, **dict(zip(varying, tensors, strict=True))})

        # Under vmap the operation still sees a single step, so its axes keep their meaning.
        return torch.vmap(one_step)(*(values[source] for source in varying))


def _loop_in_pytorch(
    stage: Stage, steps: int, states: list[Tensor], values: dict[Node, Any]
) -> list[Tensor]:
    def step(inputs: list[Tensor], state: list[Tensor], constants: dict[Node, Any]) -> Any:
        known = {**constants, **dict(zip(stage.carries, state, strict=True))}
        known.update(zip(stage.sequences, inputs, strict=False))
        run_nodes(stage.nodes, known)
        return [known[n] for n in stage.outputs], [known[n] for n in stage.carries.values()]

    # Random draws read no sequence, and then an empty one gives the length.
    sequences = [values[node] for node in stage.sequences] or [torch.empty(steps, 0, device="cpu")]
    outputs, states = run_eagerly(step, sequences, states, {c: values[c] for c in stage.constants})
    return states + outputs


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
