"""Takes a call through a plan's stages."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.blocks.loop import BlockedLoop
from rnnlab.compiler.direct import Direct
from rnnlab.compiler.eager import run_eagerly
from rnnlab.compiler.graph import apply, input_values, is_weight_product, run_nodes, spec
from rnnlab.compiler.layout import Layout, MaskedLayout, PackedLayout
from rnnlab.compiler.product import multiply_steps, takes_narrow_products
from rnnlab.compiler.schedule import Kind, Stage
from rnnlab.compiler.spans import Joined, divide
from rnnlab.compiler.trace import Call
from rnnlab.compiler.trees import unflatten

if TYPE_CHECKING:
    from rnnlab.compiler.plan import Plan


class Route:
    """The loops in `blocked` do the work that they have taken over from other stages."""

    def __init__(self, plan: "Plan", blocked: Mapping[Stage, BlockedLoop]) -> None:
        trace = plan.trace
        self.trace, self.kernels, self.blocked = trace, plan.kernels, blocked
        self.varying, self.per_row = plan.varying, plan.per_row
        self._outputs = trace.outputs
        self._once, *self._stages = _needed_stages(plan, blocked)
        hoisted = [n for s in self._stages if s.kind is Kind.ALL_STEPS for n in s.nodes]
        products = {n for n in trace.operations() if is_weight_product(n, self.varying)}
        self._products = products.intersection(hoisted)
        weights = {product.all_input_nodes[1] for product in self._products}
        narrow = weights if takes_narrow_products(trace.target) else ()
        self._narrow_weights = [w for w in narrow if spec(w).dtype == torch.float32]
        # These take a product in 16 bits.
        self._in_kernels = {n for loop in self.kernels if loop not in blocked for n in loop.nodes}
        # Without products, a loop has nothing transient for spans to save.
        multiplies = bool(products) and not blocked
        self._row_bytes = multiplies * sum(kernel.row_bytes for kernel in self.kernels.values())

        last_use = {node: stage for stage in self._stages for node in _reads(stage, blocked)}
        spent = [
            n for n in last_use if n in self.varying and n not in (*self._outputs, *trace.states)
        ]
        self._spent = {stage: [n for n in spent if last_use[n] is stage] for stage in self._stages}
        # As in the plain loop, the caller may change an output: nothing else may hold its memory.
        made = {n for stage in self._stages if stage.kind is Kind.LOOP for n in stage.outputs}
        self._is_fresh = [
            n in made and n not in last_use and n not in self._outputs[:i]
            for i, n in enumerate(self._outputs)
        ]
        only_blocked = blocked.keys() >= set(self._stages) and made.issuperset(self._outputs)
        self._masked_layout = MaskedLayout if only_blocked else PackedLayout
        carried = {state for stage in self._stages for state in stage.carries}
        self.direct = None
        if only_blocked and all(self._is_fresh) and carried.issuperset(trace.states):
            loops = {stage: blocked[stage] for stage in self._stages}
            self.direct = Direct(trace, self._once, loops, self._spent)

    def run(self, call: Call, mask: Tensor | None, recompute: bool | None) -> tuple[Any, Any]:
        steps, batch = call.sequences[0].shape[:2]
        if self.direct is not None:
            layout = self._layout(steps, batch, mask)
            return self.direct.run(layout, call.tensors, call.forms[1], recompute)
        values: dict[Any, Any] = input_values(self.trace, call.tensors)
        run_nodes(self._once.nodes, values)
        for weight in self._narrow_weights:
            values[weight, call.target.narrow] = values[weight].to(call.target.narrow)
        states = {state: values[state] for state in self.trace.states}
        lengths = divide(steps, batch, self._row_bytes, call.target, mask)
        if len(lengths) == 1:
            outputs = self._run_span(steps, batch, mask, values, states, recompute, copy=True)
        else:
            wholes = [Joined(steps) for _ in self._outputs]
            parts = {node: values[node].split(lengths) for node in self.trace.sequences}
            masks = [None] * len(lengths) if mask is None else mask.split(lengths)
            for i, span_mask in enumerate(masks):
                given = values | {node: part[i] for node, part in parts.items()}
                spans = self._run_span(lengths[i], batch, span_mask, given, states, None, False)
                for whole in wholes:
                    whole.append(spans.pop(0))
            outputs = [whole.result() for whole in wholes]
        return unflatten(self.trace.output_form, outputs), unflatten(call.forms[1], states.values())

    def _run_span(
        self,
        steps: int,
        batch: int,
        mask: Tensor | None,
        values: dict[Any, Any],
        states: dict[Node, Tensor],
        recompute: bool | None,
        copy: bool,
    ) -> list[Tensor]:
        """Moves `states` on, and returns the outputs; with `copy`, in memory of their own."""
        layout = self._layout(steps, batch, mask)
        # A varying node has its values at all steps here; any other has its one value.
        for node in self.trace.sequences:
            values[node] = layout.pack(values[node])
        for stage in self._stages:
            self._run(stage, steps, layout, values, states, recompute)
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

    def _layout(self, steps: int, batch: int, mask: Tensor | None) -> Layout:
        return Layout(steps, batch) if mask is None or mask.all() else self._masked_layout(mask)

    def _run(
        self,
        stage: Stage,
        steps: int,
        layout: Layout,
        values: dict[Node, Any],
        states: dict[Node, Tensor],
        recompute: bool | None,
    ) -> None:
        if stage.kind is Kind.ALL_STEPS:
            for node in stage.nodes:
                values[node] = self._over_all_steps(node, layout, values)
            return
        if stage.kind is Kind.DELAY:
            ((state, after),) = stage.carries.items()
            sequence = self._all_steps(after, layout, values)
            values[state], states[state] = layout.delay(states[state], sequence)
            return
        before = [states[state] for state in stage.carries]
        if loop := self.blocked.get(stage):
            others = [values[source.node] for source in loop.wiring.sources[len(before) :]]
            results = loop(layout, before + others, recompute)
        elif stage in self.kernels:
            others = [values[node] for node in (*stage.sequences, *stage.constants)]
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
        if node in self._products:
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


def _reads(stage: Stage, blocked: Mapping[Stage, BlockedLoop]) -> list[Node]:
    if stage in blocked:
        return [source.node for source in blocked[stage].wiring.sources]
    return [*stage.sequences, *stage.constants]


def _needed_stages(plan: "Plan", blocked: Mapping[Stage, BlockedLoop]) -> list[Stage]:
    """The plan's stages, less the products and the views that nothing reads any more."""
    once, *stages = plan.stages
    needed, kept = set(plan.trace.outputs), []
    for stage in reversed(stages):
        if stage.kind is not Kind.ALL_STEPS or not needed.isdisjoint(stage.nodes):
            kept.append(stage)
            needed.update(_reads(stage, blocked))
    for node in reversed(once.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    return [replace(once, nodes=[node for node in once.nodes if node in needed]), *kept[::-1]]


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
