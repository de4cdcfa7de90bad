"""From a form to a graph with dynamic axes, in which each loop over time is one scan."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import jaxtyping
import torch
from torch import Tensor
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.utils import reenter_make_fx
from torch.export import Dim, ExportedProgram
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.nn import Module
from torch.utils._pytree import tree_flatten

from rnnlab import nn
from rnnlab.compiler import run_eagerly
from rnnlab.nn.loop import Loop
from rnnlab.nn.state import conform
from rnnlab.run.export.forms import Form, tensors_of, with_tensors


class _Flat(Module):
    def __init__(self, form: Form, structure: Any) -> None:
        super().__init__()
        self.model, self.run, self.structure = form.model, form.run, structure

    def forward(self, leaves: list[Tensor]) -> tuple[Tensor, ...]:
        with _symbolic_sizes():
            outputs = self.run(self.structure.unflatten(leaves))
        return tuple(output.clone() for output in outputs.values())  # one may be another

    def named_modules(
        self, memo: Any = None, prefix: str = "", remove_duplicate: Any = True
    ) -> Any:
        # Shown a module twice, the tracer would expect every module to be reached through this one.
        return super().named_modules(memo, prefix)


def trace(form: Form, values: Sequence[Any]) -> ExportedProgram:
    leaves, structure = tree_flatten(values)
    shapes = [dict.fromkeys(range(len(axes)), Dim.DYNAMIC) for axes, _ in form.ports().values()]
    with ExitStack() as undo:
        for layer in form.model.modules():
            if isinstance(layer, nn.Recurrent):
                undo.enter_context(patch.object(layer, "_run", _scan))
        return torch.export.export(
            _Flat(form, structure).eval(), (leaves,), dynamic_shapes=[shapes], strict=False
        )


@contextmanager
def _symbolic_sizes() -> Iterator[None]:
    """Python turns `len(x)` into a plain number, which would fix the batch or the length."""

    def length(value: Any, plain: Any = len) -> Any:
        return value.shape[0] if isinstance(value, Tensor) and value.dim() else plain(value)

    with (
        patch.object(jaxtyping.config, "jaxtyping_disable", True),  # a symbol is no `int`
        patch("builtins.len", length),
    ):
        yield


def _scan(loop: Loop) -> tuple[Any, Any]:
    sequences, state = tensors_of(loop.sequences), tensors_of(loop.state)
    if isinstance(steps := sequences[0].shape[0], int) and steps == 1:
        return run_eagerly(loop.step, loop.sequences, loop.state, loop.constants)
    outputs = []

    def body(*leaves: Tensor) -> list[Tensor]:
        # Copies, since a cell may change its arguments in place.
        before, inputs = with_tensors((loop.state, loop.sequences), _own(leaves))
        output, after = loop.step(inputs, before, loop.constants)
        outputs.append(output)
        return _own(tensors_of((conform(after, before, "the next state"), output)))

    with disable_proxy_modes_tracing():
        step = reenter_make_fx(body)(*_own([*state, *(sequence[0] for sequence in sequences)]))
    results = scan_op(step, _own(state), sequences, tuple(_own(_lift_constants(step))))
    final, stacked = with_tensors((loop.state, outputs[0]), results)
    return stacked, final


def _lift_constants(step: GraphModule) -> list[Tensor]:
    """A scan's body may hold no tensor. Makes each, such as a weight, a further argument."""
    graph = step.graph
    tensors: list[Tensor] = []
    last = graph.find_nodes(op="placeholder")[-1]
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(value := attrgetter(node.target)(step), Tensor):
            with graph.inserting_after(last):
                last = graph.placeholder(f"constant_{len(tensors)}")
            node.replace_all_uses_with(last)
            graph.erase_node(node)
            tensors.append(value)
    step.recompile()
    return tensors


def _own(tensors: Sequence[Tensor]) -> list[Tensor]:
    """A scan's results may not be views of its arguments or of each other."""
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
