"""A module wired as a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import _StopRecomputationError

from rnnlab.nn.cells.base import State
from rnnlab.nn.graph.errors import node_error
from rnnlab.nn.graph.expression import (
    Call,
    GraphError,
    Name,
    evaluate,
    parse,
    parse_targets,
    unpack,
    walk,
)
from rnnlab.nn.graph.observers import current_observer
from rnnlab.nn.graph.wiring import order_nodes
from rnnlab.nn.padding import Lengths
from rnnlab.nn.parts import Container, Parts, flag, holds_recurrence, run_layer, states_by_name

Names = str | Sequence[str]


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


class Equations(nn.Module):
    """A graph's layers and nodes, and their evaluation. `Graph` and `GraphCell` add the call."""

    def __init__(
        self,
        inputs: Sequence[str],
        layers: Mapping[str, nn.Module] | None,
        nodes: Mapping[str, str],
        outputs: Names,
        also_needed: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if not outputs:
            raise GraphError("a graph needs at least one output")
        self.layers = Parts(layers or {})
        self.outputs = outputs if isinstance(outputs, str) else tuple(outputs)
        self.nodes = order_nodes(inputs, self.layers, nodes, [*as_names(outputs), *also_needed])

    def reads(self, key: str) -> list[str]:
        """The names that the node `key` reads."""
        parts = walk(parse(self.nodes[key], self._layer_names()))
        return list(dict.fromkeys(part.name for part in parts if isinstance(part, Name)))

    def _layer_names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.layers.named())

    def _evaluate(self, values: dict[str, Any], call_layer: Callable[..., Any]) -> Any:
        """Adds every node's results to `values`, and returns the outputs."""
        layer_names, observe = self._layer_names(), current_observer()
        for key, text in self.nodes.items():
            # The compiler reads this variable off the stack, to say where an operation came from.
            traced_as = f"node {key!r}"  # noqa: F841
            try:
                with observe(self, key, values):
                    result = evaluate(parse(text, layer_names), values, call_layer)
                    values.update(unpack(parse_targets(key), result))
            except _StopRecomputationError:
                raise  # Not a failure: activation checkpointing ends its second pass this way.
            except Exception as error:
                failure = node_error(key, text, error)
                raise failure from failure.__cause__
        if isinstance(self.outputs, str):
            return values[self.outputs]
        return tuple(values[name] for name in self.outputs)

    def extra_repr(self) -> str:
        return "\n".join(f"{key} = {text}" for key, text in self.nodes.items())


class Graph(Equations, Container):
    """A module given as named equations over its inputs and `layers`.

    Nodes may stand in any order. Calling a layer twice shares its weights. `outputs` is a name,
    or a list of names for a tuple of results.

    If a layer holds recurrence, the graph is called as `Recurrent` is and returns `(y, state)`.
    The state is a dict with an entry for each call of such a layer: `rnn`, `rnn#2`, and so on.

    >>> import torch
    >>> graph = Graph(["a", "b"], {"f": nn.Linear(2, 2)}, {"y": "tanh(f(a)) + f(b)"}, "y")
    >>> graph(torch.ones(3, 2), torch.ones(3, 2)).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        inputs: Names = "x",
        layers: Mapping[str, nn.Module] | None = None,
        nodes: Mapping[str, str] | None = None,
        outputs: Names = (),
    ) -> None:
        super().__init__(as_names(inputs), layers, nodes or {}, outputs)
        self.input_names = as_names(inputs)

    def forward(
        self,
        *inputs: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> Any:
        count = len(self.input_names)
        # Containers and `Recurrent`'s convention hand several inputs over as one tuple.
        packed = count > 1 and inputs and isinstance(inputs[0], tuple) and len(inputs[0]) == count
        if packed and (len(inputs) == 1 or self.holds_recurrence):
            inputs = (*inputs[0], *inputs[1:])
        if self.holds_recurrence and count < len(inputs) <= count + 3:
            given = inputs[count:]
            state, mask, reset = given + (state, mask, reset)[len(given) :]
            inputs = inputs[:count]
        if len(inputs) != count:
            names = ", ".join(self.input_names)
            raise GraphError(f"this graph takes {count} input(s) ({names}), got {len(inputs)}")

        before = {} if state is None else states_by_name(state, self._state_keys())
        after: dict[str, State] = {}
        calls: dict[str, int] = {}
        layers = self.layers

        def call_layer(name: str, *operands: Any) -> Any:
            layer = layers[name]
            if not holds_recurrence(layer):
                return layer(*operands)
            earlier = [n for n in calls if flag(layers[n], "changes_steps")]
            padded = any(flags is not None for flags in (mask, reset, lengths))
            if earlier and padded and not flag(layer, "changes_steps"):
                raise ValueError(
                    f"the padding may not fit the steps after {earlier[0]!r}; put that layer and "
                    f"{name!r} in a sequential"
                )
            key = _state_key(name, calls)
            y, after[key] = run_layer(
                layer, *operands, state=before.get(key), mask=mask, reset=reset, lengths=lengths
            )
            return y

        with self.in_own_layout():
            y = self._evaluate(dict(zip(self.input_names, inputs, strict=True)), call_layer)
        return (y, after) if after else y

    def initial_state(self, batch_size: int) -> dict[str, State]:
        layers = {key: self.layers[key.partition("#")[0]] for key in self._state_keys()}
        return {key: layer.initial_state(batch_size) for key, layer in layers.items()}

    def _state_keys(self) -> list[str]:
        calls: dict[str, int] = {}
        return [
            _state_key(part.function, calls)
            for text in self.nodes.values()
            for part in walk(parse(text, self._layer_names()))
            if isinstance(part, Call)
            and isinstance(part.function, str)
            and holds_recurrence(self.layers[part.function])
        ]


def _state_key(name: str, calls: dict[str, int]) -> str:
    """Counts one more call of the layer `name`, and gives the key of that call's state."""
    calls[name] = calls.get(name, 0) + 1
    return name if calls[name] == 1 else f"{name}#{calls[name]}"
