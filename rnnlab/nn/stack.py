"""Cells stacked into one cell."""

from typing import Any

from torch import Tensor

from rnnlab.nn.cells.base import Cell, SequenceFunction, State
from rnnlab.nn.parts import Modules, Parts, holds_recurrence


class MultiRNNCell(Cell):
    """Cells of any kinds and widths as one cell: each one's output is the next one's input.

    The state is a tuple with an entry for each part, from the bottom up. A part that is not a
    cell, such as dropout, is applied to the input alone and has the empty state `()`.

    >>> from rnnlab.nn import GRUCell, LSTMCell
    >>> stack = MultiRNNCell({"lower": LSTMCell(3, 8), "upper": GRUCell(8, 5)})
    >>> lower, upper = stack.initial_state(batch_size=2)
    >>> lower.cell.shape, upper.shape
    (torch.Size([2, 8]), torch.Size([2, 5]))
    """

    def __init__(self, cells: Modules) -> None:
        super().__init__()
        self.cells = Parts(cells)
        if not len(self.cells):
            raise ValueError("A stack needs at least one cell")
        for name, part in self.cells.named():
            if holds_recurrence(part):
                raise TypeError(f"Part {name!r} runs over whole sequences; a stack holds cells")

    def initial_state(self, batch_size: int) -> tuple[State, ...]:
        return tuple(c.initial_state(batch_size) if isinstance(c, Cell) else () for c in self.cells)

    def forward(self, x: Any, state: tuple[State, ...]) -> tuple[Any, tuple[State, ...]]:
        if len(state) != len(self.cells):
            raise ValueError(f"A stack of {len(self.cells)} parts got {len(state)} states")
        after = []
        for part, before in zip(self.cells, state, strict=True):
            x, part_state = part(x, before) if isinstance(part, Cell) else (part(x), ())
            after.append(part_state)
        return x, tuple(after)

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        if not self.runs_only(MultiRNNCell.forward):
            return None
        found = (c.library_kernel(x) if isinstance(c, Cell) else None for c in self.cells)
        kernels = [kernel for kernel in found if kernel is not None]
        if len(kernels) < len(self.cells):
            return None

        def layer_by_layer(x: Tensor, state: State) -> tuple[Tensor, State]:
            after = []
            for kernel, before in zip(kernels, state, strict=True):
                x, cell_state = kernel(x, before)
                after.append(cell_state)
            return x, tuple(after)

        return layer_by_layer
