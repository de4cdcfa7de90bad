"""Passes on a step's matrix products, so that more of them can leave the loop or fuse in it."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import Node

from rnnlab.compiler.graph import Spec, Trace, is_weight_product, spec
from rnnlab.compiler.operations import MOVEMENTS, aten, family
from rnnlab.compiler.schedule import find_cycles

# Each head is a product of its own, and a piece of every row that it feeds.
MAX_HEADS = 8


def expose_products(trace: Trace) -> None:
    """Writes other linear maps of a row as `row @ weight`, the one form that a kernel has."""
    varying = trace.varying()
    on_cycle = {node for nodes in find_cycles(trace) if nodes[1:] for node in nodes}
    for node in filter(on_cycle.__contains__, trace.operations()):
        sources = [source in varying for source in node.all_input_nodes]
        with trace.graph.inserting_before(node):
            if node.target is aten.mm.default and sources == [False, True]:
                _replace(node, _transposed_product(node))
            elif (
                node.target is aten.bmm.default
                and sources == [True, False]
                and _has_heads(trace, node)
            ):
                _replace(node, _product_by_head(node))
            elif node.target is aten.cumsum.default and _along_rows(node):
                _replace(node, _triangular_product(node, trace.target.device))


def _transposed_product(node: Node) -> Node:
    weight, x = (
        _add(node, aten.t.default, (n,), spec(n).shape[::-1]) for n in node.all_input_nodes
    )
    product = _add(node, aten.mm.default, (x, weight), spec(node).shape[::-1])
    return _add(node, aten.t.default, (product,), spec(node).shape)


def _has_heads(trace: Trace, product: Node) -> bool:
    """Whether the weight has a matrix for each head, rather than one repeated for each row."""
    weight = product.all_input_nodes[1]
    while family(weight.target) in MOVEMENTS and len(weight.all_input_nodes) == 1:
        (source,) = weight.all_input_nodes
        if weight.target is aten.expand.default and spec(weight).shape != spec(source).shape:
            return False
        weight = source
    return weight not in trace.arguments and spec(product).shape[0] <= MAX_HEADS


def _product_by_head(node: Node) -> Node:
    def head(i: int) -> Node:
        pair = (
            _add(node, aten.select.int, (n, 0, i), spec(n).shape[1:]) for n in node.all_input_nodes
        )
        return _add(node, aten.mm.default, tuple(pair), spec(node).shape[1:])

    heads = list(map(head, range(spec(node).shape[0])))
    return _add(node, aten.stack.default, (heads,), spec(node).shape)


def _along_rows(cumsum: Node) -> bool:
    shape, dtype = spec(cumsum.all_input_nodes[0])
    return (
        len(shape) == 2
        and cumsum.args[1] in (1, -1)
        and dtype.is_floating_point
        and not cumsum.kwargs
    )


def _triangular_product(node: Node, device: torch.device) -> Node:
    square = (spec(node).shape[1],) * 2
    ones = _add(node, aten.full.default, (list(square), 1), square)
    ones.kwargs = {"dtype": spec(node).dtype, "device": device}
    weight = _add(node, aten.triu.default, (ones,), square)
    return _add(node, aten.mm.default, (node.args[0], weight), spec(node).shape)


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
    return [node for node in trace.operations() if is_weight_product(node, varying)]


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
