"""Checks a graph's nodes against each other, and puts them in an order that can run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from torch import nn

from rnnlab.nn.graph.expression import (
    Call,
    GraphError,
    Name,
    parse,
    parse_targets,
    suggestion,
    target_names,
    walk,
)
from rnnlab.nn.parts import Parts, holds_recurrence
from rnnlab.nn.signature import signature


def order_nodes(
    inputs: Sequence[str], layers: Parts, nodes: Mapping[str, str], outputs: Sequence[str]
) -> dict[str, str]:
    """`nodes` with each after those it reads. Raises `GraphError` on any fault in the wiring."""
    layer_names = frozenset(name for name, _ in layers.named())
    owners = _owners(inputs, nodes)
    reads: dict[str, list[str]] = {}
    called = set()
    for key, text in nodes.items():
        with _blaming(key):
            parts = list(walk(parse(text, layer_names)))
            reads[key] = [part.name for part in parts if isinstance(part, Name)]
            for name in reads[key]:
                if name not in owners:
                    hint = "call it" if name in layer_names else suggestion(name, owners)
                    kind = "a layer" if name in layer_names else "an unknown name"
                    raise GraphError(f"{name!r} is {kind}; {hint}")
            for part in parts:
                if isinstance(part, Call) and isinstance(part.function, str):
                    _check_input_count(part.function, layers[part.function], len(part.operands))
                    called.add(part.function)
    for name in outputs:
        if name not in owners:
            raise GraphError(f"output {name!r} is not a node; {suggestion(name, owners)}")

    needs = {key: [o for name in reads[key] if (o := owners[name]) is not None] for key in nodes}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise GraphError(f"nodes form a cycle: {' -> '.join(map(repr, error.args[1]))}") from None

    used = {owners[name] for name in outputs}.union(*needs.values())
    for key in nodes:
        if key not in used:
            raise GraphError(f"node {key!r} is never used: no output or node reads it")
    for name in sorted(layer_names - called):
        raise GraphError(f"layer {name!r} is never called by a node")
    return {key: nodes[key] for key in order}


def _owners(inputs: Sequence[str], nodes: Mapping[str, str]) -> dict[str, str | None]:
    """For each name, the node that defines it, or None for an input."""
    owners: dict[str, str | None] = {}
    for name in inputs:
        if not isinstance(name, str) or not name.isidentifier():
            raise GraphError(f"{name!r} cannot name an input or a state")
        if name in owners:
            raise GraphError(f"{name!r} names two inputs or states")
        owners[name] = None
    for key, text in nodes.items():
        with _blaming(key):
            if not isinstance(key, str) or not isinstance(text, str):
                raise GraphError(f"a node's name and equation must be text, got {key!r}: {text!r}")
            for name in target_names(parse_targets(key)):
                if name in owners:
                    other = "an input or a state" if owners[name] is None else "another result"
                    raise GraphError(f"{name!r} already names {other}")
                owners[name] = key
    return owners


def _check_input_count(name: str, layer: nn.Module, count: int) -> None:
    expected = getattr(layer, "input_names", None)
    if expected is not None:
        if count != len(expected):
            raise GraphError(
                f"layer {name!r} takes {len(expected)} input(s) ({', '.join(expected)}), "
                f"got {count}"
            )
    elif not holds_recurrence(layer) or count == 0:
        try:
            signature(layer.forward).bind(*range(count))
        except TypeError as error:
            raise GraphError(f"layer {name!r} cannot take {count} input(s): {error}") from None


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        raise GraphError(f"node {key!r}: {error}") from None
