"""A cell given as equations."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from rnnlab.nn.cells.base import Cell
from rnnlab.nn.graph.expression import GraphError, suggestion
from rnnlab.nn.graph.module import Equations, Names, as_names
from rnnlab.nn.parts import holds_recurrence


class GraphCell(Equations, Cell):
    """A cell whose step is a graph over its input `x` and its named states.

    `state` gives each state's width or shape, and `next` the node that replaces it after a step.
    States start at zero and travel as a dict. With several `inputs`, `x` is a tuple of them.

    >>> import torch
    >>> cell = GraphCell(
    ...     state={"h": 4},
    ...     layers={"f": nn.Linear(3 + 4, 4)},
    ...     nodes={"h_new": "tanh(f(concat(x, h)))"},
    ...     next={"h": "h_new"},
    ...     outputs="h_new",
    ... )
    >>> output, state = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> state["h"].shape
    torch.Size([2, 4])
    """

    def __init__(
        self,
        state: Mapping[str, int | Sequence[int]],
        layers: Mapping[str, nn.Module] | None = None,
        nodes: Mapping[str, str] | None = None,
        next: Mapping[str, str] | None = None,
        outputs: Names = (),
        inputs: Names = "x",
    ) -> None:
        next = dict(next or {})
        for name in next:
            if name not in state:
                raise GraphError(f"next: {name!r} is not a state; {suggestion(name, state)}")
        for name in state:
            if name not in next:
                raise GraphError(f"next: state {name!r} needs the node that gives its next value")
        super().__init__(
            [*as_names(inputs), *state], layers, nodes or {}, outputs, list(next.values())
        )
        for name, layer in self.layers.named():
            if holds_recurrence(layer):
                raise GraphError(f"layer {name!r} runs over whole sequences; a cell takes one step")
        self.inputs = as_names(inputs)
        self.state_shapes = {name: _shape(name, size) for name, size in state.items()}
        self.next = next

    def initial_state(self, batch_size: int) -> dict[str, Tensor]:
        return {name: self.zeros(batch_size, *shape) for name, shape in self.state_shapes.items()}

    def forward(self, x: Any, state: Mapping[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        given = x if len(self.inputs) > 1 and isinstance(x, tuple | list) else (x,)
        if len(given) != len(self.inputs):
            names = ", ".join(self.inputs)
            raise GraphError(
                f"this cell takes {len(self.inputs)} inputs ({names}), got {len(given)}"
            )
        values = {**dict(zip(self.inputs, given, strict=True)), **state}
        output = self._evaluate(values, lambda name, *operands: self.layers[name](*operands))
        after = {name: values[self.next[name]] for name in self.state_shapes}
        for name, value in after.items():
            if not isinstance(value, Tensor) or value.shape != state[name].shape:
                got = list(value.shape[1:]) if isinstance(value, Tensor) else type(value).__name__
                raise GraphError(
                    f"node {self.next[name]!r} has the size {got}, but it is the next value of "
                    f"state {name!r}, whose size is {list(state[name].shape[1:])}"
                )
        return output, after


def _shape(name: str, size: int | Sequence[int]) -> tuple[int, ...]:
    shape = tuple(size) if isinstance(size, Sequence) else (size,)
    if not shape or not all(type(extent) is int and extent > 0 for extent in shape):
        raise GraphError(f"state {name!r} needs a positive width or a list of them, got {size!r}")
    return shape
