"""The route of a plan that has nothing but blocked loops, as most cells and stacks have."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.blocks.loop import BlockedLoop
from rnnlab.compiler.graph import Trace, input_values, run_nodes
from rnnlab.compiler.layout import Layout
from rnnlab.compiler.schedule import Stage
from rnnlab.compiler.trees import Form, unflatten


class Direct:
    """Every output and state is made by a loop. `spent` is what no stage after that one reads."""

    def __init__(
        self,
        trace: Trace,
        once: Stage,
        loops: Mapping[Stage, BlockedLoop],
        spent: Mapping[Stage, list[Node]],
    ) -> None:
        self._trace, self._once, self._outputs = trace, once.nodes, trace.outputs
        self._loops = [
            (loop, [source.node for source in loop.wiring.sources], stage, spent[stage])
            for stage, loop in loops.items()
        ]

    def run(
        self, layout: Layout, tensors: Sequence[Tensor | None], form: Form, recompute: bool | None
    ) -> tuple[Any, Any]:
        """The outputs and the final state, which has that `form`. A state of None is zeros."""
        final: dict[Node, Tensor] = {}
        values = input_values(self._trace, tensors)
        run_nodes(self._once, values)
        for loop, sources, stage, spent in self._loops:
            results = loop(layout, [values[node] for node in sources], recompute)
            final.update(zip(stage.carries, results, strict=False))
            values.update(zip(stage.outputs, results[len(stage.carries) :], strict=True))
            for node in spent:
                del values[node]
        outputs = unflatten(self._trace.output_form, map(values.get, self._outputs))
        return outputs, unflatten(form, map(final.get, self._trace.states))
