"""Traces a loop's body with its vector-Jacobian product. PyTorch supplies the derivatives."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.graph import Trace, apply, spec
from rnnlab.compiler.lower import Lowering
from rnnlab.compiler.operations import aten, is_random, name_of
from rnnlab.compiler.record import Recorder
from rnnlab.compiler.schedule import Stage
from rnnlab.compiler.values import Row, Value, Weight


@dataclass
class Body:
    """One step of a loop, for one row of the batch, forward and backward.

    Inputs are the loop's states, sequences and constants, in that order. Results are the next
    states and then the outputs. Lists hold None where there is no such value or gradient.
    """

    dtype: torch.dtype
    zero: Value
    inputs: list[Value | None]
    results: list[Row]
    result_grads: list[Value | None]
    input_grads: list[Row | None]
    weight_grads: list[tuple[int, Row, Row]] = field(default_factory=list)
    """`(input, a, g)`: that input's gradient gains the sum of `a.T @ g` over steps and rows."""


def needing_gradients(trace: Trace) -> set[Node]:
    found: set[Node] = set()
    for node in trace.graph.nodes:
        flows = node.target is not aten.detach.default and not found.isdisjoint(
            node.all_input_nodes
        )
        dtype = spec(node).dtype if "spec" in node.meta else torch.float32
        floating = dtype.is_floating_point or dtype.is_complex
        if node.meta.get("requires_grad") or (flows and floating):
            found.add(node)
    return found


def differentiate(
    loop: Stage, batch: int, needs_grad: Collection[Node], per_row: Collection[Node]
) -> Body:
    """Raises `CompileError` if the body holds anything that a kernel cannot compute.

    The constants in `per_row` have the batch on their first axis; all rows share the others.
    """
    inputs = loop.inputs
    dtype = _kernel_dtype(loop, inputs)
    products = [node for node in loop.nodes if node.target is aten.mm.default]
    # A weight's gradient is one product after the loop, so the body yields only its two factors.
    weights = set(loop.weights)
    elementwise = {
        source
        for node in loop.nodes
        for source in (node.all_input_nodes[:1] if node in products else node.all_input_nodes)
    }
    for weight in weights & elementwise:
        raise CompileError(f"a weight serves in a product and otherwise ({weight.meta['origin']})")

    recorder, lowering = Recorder(simplify=True), Lowering(batch, dtype)
    tensors: dict[Node, Any] = {}
    values: list[Value | None] = []
    for position, node in enumerate(inputs):
        tensors[node] = _ones(*spec(node)).requires_grad_(
            node in needs_grad and node not in weights
        )
        traced = recorder.add_input(tensors[node])
        if node in weights:
            lowering.weights[traced] = Weight(position, transposed=False)
            values.append(None)
        else:
            has_rows = node not in loop.constants or node in per_row
            if has_rows and spec(node).shape[:1] != (batch,):
                raise CompileError(
                    f"a value has no batch on its first axis ({node.meta['origin']})"
                )
            values.append(lowering.add_input(traced, f"input{position}", has_rows))

    origins = {}
    with recorder:
        for node in loop.nodes:
            if node.op == "call_function":
                recorder.find_origin = partial(node.meta.__getitem__, "origin")
                try:
                    tensors[node] = apply(node, tensors)
                except NotImplementedError:  # It exists only on a GPU.
                    what = name_of(node.target)
                    raise CompileError(f"{what} has no kernel ({node.meta['origin']})") from None
                origins[getattr(tensors[node], "grad_fn", None)] = node.meta["origin"]
                if node in products and node.args[1] in needs_grad:
                    tensors[node].requires_grad_()
    forward = set(recorder.graph.nodes)
    results = [tensors[node] for node in (*loop.carries.values(), *loop.outputs)]
    seeds = {i: _ones(r.shape, r.dtype) for i, r in enumerate(results) if r.requires_grad}
    result_grads: list[Value | None] = [None] * len(results)
    for i, seed in seeds.items():
        if seed.shape[:1] != (batch,):
            raise CompileError("an output of the loop has no batch on its first axis")
        result_grads[i] = lowering.add_input(recorder.add_input(seed), f"grad{i}", per_row=True)

    learned = [product for product in products if product.args[1] in needs_grad]
    wanted = [node for node in (*inputs, *learned) if tensors[node].requires_grad]
    grads: dict[Node, Tensor] = {}
    if seeds:
        recorder.find_origin = lambda: origins.get(torch._C._current_autograd_node(), "a gradient")
        with recorder:
            found = torch.autograd.grad(
                [results[i] for i in seeds],
                [tensors[node] for node in wanted],
                list(seeds.values()),
                allow_unused=True,
            )
        grads = {node: grad for node, grad in zip(wanted, found, strict=True) if grad is not None}

    operands = [tensors[product.all_input_nodes[0]] for product in products]
    recorder.graph.output([recorder.node_of(t) for t in (*results, *operands, *grads.values())])
    recorder.graph.eliminate_dead_code(lambda node: node.op != "call_function")
    for node in recorder.graph.nodes:
        if node.op == "call_function":
            lowering.lower(node, backward=node not in forward)

    def codes(tensor: Tensor) -> Tensor:
        return lowering.codes[recorder.node_of(tensor)]

    def input_grad(node: Node) -> Row | None:
        if node not in grads:
            return None
        shared = node in loop.constants and node not in per_row
        return (lowering.share_of_sum if shared else lowering.row)(codes(grads[node]))

    rows = [lowering.row(codes(result)) for result in results]
    body = Body(
        dtype,
        lowering.values.zero,
        values,
        rows,
        result_grads,
        [input_grad(node) for node in inputs],
    )
    for product in filter(grads.__contains__, learned):
        operand, weight = product.all_input_nodes
        if spec(product).shape[0] % batch:
            raise CompileError(f"a product does not run along the batch ({product.meta['origin']})")
        factors = (
            codes(t).unflatten(0, (batch, -1)).unbind(1) for t in (tensors[operand], grads[product])
        )
        for a, g in zip(*factors, strict=True):
            body.weight_grads.append((inputs.index(weight), lowering.row(a), lowering.row(g)))
    return body


def _kernel_dtype(loop: Stage, inputs: list[Node]) -> torch.dtype:
    for node in loop.nodes:
        if is_random(node.target):
            raise CompileError(
                f"a {name_of(node.target)} depends on the state ({node.meta['origin']})"
            )
        if "device" in node.kwargs:
            raise CompileError(f"a value moves between devices ({node.meta['origin']})")
    dtypes = {spec(state).dtype for state in loop.carries} - {torch.bool}
    if not dtypes:  # Flags alone are carried.
        dtypes = {spec(n).dtype for n in (*inputs, *loop.outputs)} - {torch.bool} or {torch.float32}
    if dtypes not in ({torch.float32}, {torch.float64}):
        names = ", ".join(sorted(map(str, dtypes)))
        raise CompileError(f"a kernel's state is float32 or float64, not {names}")
    for node in inputs:
        if not spec(node).dtype.is_floating_point and spec(node).dtype != torch.bool:
            origin = next((user for user in loop.nodes if user in node.users), node).meta["origin"]
            raise CompileError(f"the loop reads a tensor of {spec(node).dtype} ({origin})")
    return dtypes.pop()


def _ones(shape: Any, dtype: torch.dtype) -> Tensor:
    """No traced operation depends on values, so any serve; expanding spares a weight's memory."""
    return torch.ones((), dtype=dtype, device="cpu").expand(shape)
