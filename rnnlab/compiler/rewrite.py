"""Passes that reshape a step's matrix products, so that more of them can leave the loop."""

import operator
from collections import defaultdict
from typing import Any

from torch.fx import Node

from rnnlab.compiler.graph import Spec, Trace, spec
from rnnlab.compiler.operations import aten
from rnnlab.compiler.schedule import find_cycles


def split_products(trace: Trace) -> None:
    """`cat(x, h) @ w` becomes `x @ w[:n] + h @ w[n:]`."""
    while product := next(filter(_has_joined_operand, _weight_products(trace)), None):
        joined, weight = product.all_input_nodes
        parts: Any = joined.args[0]
        with trace.graph.inserting_before(product):
            slices = _split(product, weight, [spec(part).shape[1] for part in parts], dim=0)
            total, *terms = (
                _add(product, aten.mm.default, pair, spec(product).shape)
                for pair in zip(parts, slices, strict=True)
            )
            for term in terms:
                total = _add(product, aten.add.Tensor, (total, term), spec(product).shape)
        _replace(product, total)
        if not joined.users:
            trace.graph.erase_node(joined)


def merge_products(trace: Trace) -> None:
    """`x @ a` and `x @ b` become one `x @ cat(a, b)`, unless only one of them is on a cycle."""
    varying = trace.varying()
    first_varying = next((node for node in trace.operations() if node in varying), None)
    if first_varying is None:
        return
    for node in list(trace.graph.nodes):
        if node.op == "placeholder" or (node.op == "call_function" and node not in varying):
            first_varying.prepend(node)  # A merged product needs all its weights to come first.

    cycle_of = {
        node: i for i, nodes in enumerate(find_cycles(trace)) for node in nodes if nodes[1:]
    }
    groups = defaultdict(list)
    for product in _weight_products(trace):
        groups[product.args[0], cycle_of.get(product)].append(product)
    for products in groups.values():
        if len(products) == 1:
            continue
        first = products[0]
        (rows, _), weights = spec(first).shape, [product.args[1] for product in products]
        widths = [spec(product).shape[1] for product in products]
        operand = first.all_input_nodes[0]
        with trace.graph.inserting_before(first):
            shape = spec(operand).shape[1], sum(widths)
            weight = _add(first, aten.cat.default, (weights, 1), shape)
            merged = _add(first, aten.mm.default, (operand, weight), (rows, sum(widths)))
            results = _split(first, merged, widths, dim=1)
        for product, result in zip(products, results, strict=True):
            _replace(product, result)


def _weight_products(trace: Trace) -> list[Node]:
    varying = trace.varying()
    products = (node for node in trace.operations() if node.target is aten.mm.default)
    return [node for node in products if node.args[0] in varying and node.args[1] not in varying]


def _has_joined_operand(product: Node) -> bool:
    joined: Any = product.args[0]
    if joined.target is not aten.cat.default or joined.args[1:] not in ((1,), (-1,)):
        return False
    parts = map(spec, joined.args[0])
    return all(len(part.shape) == 2 and part.dtype == spec(joined).dtype for part in parts)


def _split(like: Node, matrix: Node, sizes: list[int], dim: int) -> list[Node]:
    pieces = _add(like, aten.split_with_sizes.default, (matrix, sizes, dim), None)
    rows, columns = spec(matrix).shape
    return [
        _add(like, operator.getitem, (pieces, i), (rows, size) if dim else (size, columns))
        for i, size in enumerate(sizes)
    ]


def _add(like: Node, target: Any, args: tuple[Any, ...], shape: tuple[int, ...] | None) -> Node:
    node = like.graph.call_function(target, args)
    node.meta["origin"] = like.meta["origin"]
    if shape is not None:
        node.meta["spec"] = Spec(shape, spec(like).dtype)
    return node


def _replace(old: Node, new: Node) -> None:
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
