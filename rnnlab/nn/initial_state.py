"""An initial state that is learned."""

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves

from rnnlab.nn.cells.base import Cell, State


class LearnedState(nn.Module):
    """A learned offset for each float tensor of a cell's initial state, the same in every row."""

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            leaves = tree_leaves(cell.initial_state(1))
        for i, leaf in enumerate(leaves):
            if leaf.is_floating_point():
                self.register_parameter(str(i), nn.Parameter(leaf.new_zeros(leaf.shape[1:])))

    def reset_parameters(self) -> None:
        for offset in self.parameters():
            nn.init.zeros_(offset)

    def forward(self, state: State) -> State:
        leaves, structure = tree_flatten(state)
        return structure.unflatten([self._shifted(i, leaf) for i, leaf in enumerate(leaves)])

    def _shifted(self, position: int, leaf: Tensor) -> Tensor:
        offset = self._parameters.get(str(position))
        return leaf if offset is None else leaf + offset
