"""A scheduled step, ready to run on sequences of any length."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.describe import describe
from rnnlab.compiler.differentiate import differentiate, needing_gradients
from rnnlab.compiler.eager import run_eagerly
from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.explanation import Explanation
from rnnlab.compiler.fused import FusedLoop, boundary
from rnnlab.compiler.graph import Trace, apply, input_values, run_nodes, spec
from rnnlab.compiler.layout import Layout, PackedLayout
from rnnlab.compiler.operations import aten, is_random
from rnnlab.compiler.product import multiply_steps
from rnnlab.compiler.record import own_autograd
from rnnlab.compiler.schedule import Kind, Stage, schedule, whole_step
from rnnlab.compiler.spans import Joined, divide
from rnnlab.compiler.target import autocast_dtype
from rnnlab.compiler.trace import Call


class Plan:
    """The `stages` of a trace, and for each loop its `kernels` or the `obstacles` to having any."""

    def __init__(self, trace: Trace, twin: "Plan | None" = None) -> None:
        """`twin` is a plan of the same program at another batch size, whose kernels serve here."""
        self.trace = trace
        self.varying = trace.varying()
        self.kernels: dict[Stage, FusedLoop] = {}
        self.obstacles: dict[Stage, str] = {}
        self._skips_padding: bool | None = None
        self._twin = twin if twin is not None and self._borrow(twin) else None
        if self._twin is None:
            self._fuse()
        self._outputs = trace.outputs
        # Without products, a loop has nothing transient for spans to save.
        multiplies = any(map(self._is_weight_product, trace.operations()))
        self._row_bytes = multiplies * sum(kernel.row_bytes for kernel in self.kernels.values())
        hoisted = (n for stage in self.stages if stage.kind is Kind.ALL_STEPS for n in stage.nodes)
        weights = {n.all_input_nodes[1] for n in hoisted if self._is_weight_product(n)}
        self._hoisted_weights = [w for w in weights if spec(w).dtype == torch.float32]
        self._in_kernels = {node for loop in self.kernels for node in loop.nodes}
        last_use = {node: stage for stage in self.stages for node in stage.sequences}
        self._spent = {
            stage: [n for n, last in last_use.items() if last is stage and n not in self._outputs]
            for stage in self.stages
        }
        # As in the plain loop, the caller may change an output: nothing else may hold its memory.
        fresh = {n for loop in self._loops() for n in loop.outputs if n not in last_use}
        self._is_fresh = [
            n in fresh and n not in self._outputs[:i] for i, n in enumerate(self._outputs)
        ]

    def _fuse(self) -> None:
        trace = self.trace
        needs_grad = needing_gradients(trace) if torch.is_grad_enabled() else set()
        self.per_row = trace.per_row() - self.varying
        self.bare: set[Node] = set()
        while True:
            self.stages = schedule(trace, self.bare)
            self.kernels, self.obstacles = {}, {}
            for loop in self._loops():
                try:
                    with own_autograd():
                        self.kernels[loop] = FusedLoop(
                            loop, trace.batch, trace.target, needs_grad, self.per_row
                        )
                except CompileError as error:
                    self.obstacles[loop] = str(error)
            # The obstacle may be something that the loop absorbed, so try it again without.
            failed = {state for loop in self.obstacles for state in loop.carries}
            if failed <= self.bare:
                return
            self.bare |= failed

    def _borrow(self, twin: "Plan") -> bool:
        own = dict(zip(twin.trace.graph.nodes, self.trace.graph.nodes, strict=True))
        self.bare = {own[state] for state in twin.bare}
        self.per_row = {
            own[node] for node in twin.per_row if spec(own[node]).shape[0] == self.trace.batch
        }
        self.stages = schedule(self.trace, self.bare)
        for loop, other in zip(self._loops(), twin._loops(), strict=True):
            if other in twin.obstacles:
                self.obstacles[loop] = twin.obstacles[other]
            elif boundary(loop, self.per_row) == twin.kernels[other].boundary:
                self.kernels[loop] = twin.kernels[other]
            else:
                return False
        return len(self.per_row) == len(twin.per_row)

    def _is_weight_product(self, node: Node) -> bool:
        return node.target is aten.mm.default and node.args[1] not in self.varying

    def _loops(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.kind is Kind.LOOP]

    def skips_padding(self) -> bool:
        """Whether every loop is fused, and the step provably treats its rows alike and apart."""
        if self._skips_padding is None:
            self._skips_padding = (
                self._twin.skips_padding() if self._twin else self._prove_rows_apart()
            )
        return self._skips_padding

    def _prove_rows_apart(self) -> bool:
        if self.obstacles or any(s.kind is Kind.EACH_STEP and s.sequences for s in self.stages):
            return False
        outside = {
            n for n in self.trace.operations() if n not in self.varying or is_random(n.target)
        }
        try:
            with own_autograd():
                differentiate(whole_step(self.trace, outside), self.trace.batch, (), self.per_row)
        except CompileError:
            return False
        return True

    def explain(self, skipping: bool = False) -> Explanation:
        return describe(self, skipping)

    def run(self, call: Call, mask: Tensor | None = None) -> tuple[Any, Any]:
        """The outputs and final state. A `mask`, if `skips_padding`, says which steps to take."""
        if call.target.narrow and autocast_dtype(kind := call.target.device.type):
            with torch.autocast(kind, enabled=False):
                return self.run(call, mask)
        values = run_nodes(self.stages[0].nodes, input_values(self.trace, call.tensors))
        if narrow := call.target.narrow:
            values.update({(w, narrow): values[w].to(narrow) for w in self._hoisted_weights})
        states = {state: values[state] for state in self.trace.states}
        steps = len(call.sequences[0])
        lengths = divide(steps, call.batch, self._row_bytes, call.target, mask)
        if len(lengths) == 1:
            outputs = self._run_span(steps, call.batch, mask, values, states, copy=True)
        else:
            wholes = [Joined(steps) for _ in self._outputs]
            parts = {node: values[node].split(lengths) for node in self.trace.sequences}
            for i, span_mask in enumerate(
                [None] * len(lengths) if mask is None else mask.split(lengths)
            ):
                given = values | {node: part[i] for node, part in parts.items()}
                spans = self._run_span(lengths[i], call.batch, span_mask, given, states, copy=False)
                for whole in wholes:
                    whole.append(spans.pop(0))
            outputs = [whole.result() for whole in wholes]
        final = call.structures[1].unflatten(states.values())
        return self.trace.output_structure.unflatten(outputs), final

    def _run_span(
        self,
        steps: int,
        batch: int,
        mask: Tensor | None,
        values: dict[Any, Any],
        states: dict[Node, Tensor],
        copy: bool,
    ) -> list[Tensor]:
        """Moves `states` on, and returns the outputs; with `copy`, in memory of their own."""
        layout = Layout(steps, batch) if mask is None or mask.all() else PackedLayout(mask)
        # A varying node has its values at all steps here; any other has its one value.
        values.update({node: layout.pack(values[node]) for node in self.trace.sequences})
        for stage in self.stages[1:]:
            self._run(stage, steps, layout, values, states)
            for node in self._spent[stage]:
                del values[node]

        outputs = []
        for node, fresh in zip(self._outputs, self._is_fresh, strict=True):
            output = layout.unpack(sequence := self._all_steps(node, layout, values))
            shared = copy and output is sequence and not fresh
            outputs.append(
                output.clone(memory_format=torch.contiguous_format) if shared else output
            )
        values.clear()
        return outputs

    def _run(
        self,
        stage: Stage,
        steps: int,
        layout: Layout,
        values: dict[Node, Any],
        states: dict[Node, Tensor],
    ) -> None:
        if stage.kind is Kind.ALL_STEPS:
            for node in stage.nodes:
                values[node] = self._over_all_steps(node, layout, values)
        elif stage.kind is Kind.DELAY:
            ((state, after),) = stage.carries.items()
            sequence = self._all_steps(after, layout, values)
            values[state], states[state] = layout.delay(states[state], sequence)
        else:
            before = [states[state] for state in stage.carries]
            others = [values[node] for node in (*stage.sequences, *stage.constants)]
            if stage in self.kernels:
                results = self.kernels[stage](layout, before + others)
            else:  # With a packed layout these are random draws, which padded steps make too.
                results = _loop_in_pytorch(stage, steps, before, values)
                results[len(before) :] = map(layout.pack, results[len(before) :])
            states.update(zip(stage.carries, results, strict=False))
            values.update(zip(stage.outputs, results[len(before) :], strict=True))

    def _all_steps(self, node: Node, layout: Layout, values: dict[Node, Any]) -> Tensor:
        return values[node] if node in self.varying else layout.spread(values[node])

    def _over_all_steps(self, node: Node, layout: Layout, values: dict[Any, Any]) -> Any:
        sources = node.all_input_nodes
        if node.target is operator.getitem:
            return apply(node, values)
        if self._is_weight_product(node):
            sequence, weight = (values[source] for source in sources)
            product = multiply_steps(
                sequence, values.get((sources[1], self.trace.target.narrow), weight)
            )
            return product if self._in_kernels.issuperset(node.users) else product.to(weight.dtype)
        moved = self.per_row if isinstance(layout, PackedLayout) else ()
        mapped = [source for source in sources if source in self.varying or source in moved]

        def one_step(*tensors: Tensor) -> Any:
            return apply(node, {**values, **dict(zip(mapped, tensors, strict=True))})

        # Under vmap the operation still sees a single step, so its axes keep their meaning.
        return torch.vmap(one_step)(*(self._all_steps(source, layout, values) for source in mapped))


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
