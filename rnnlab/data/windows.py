"""Cutting one long sequence into batches for truncated backpropagation."""

from collections.abc import Iterator
from typing import NamedTuple

from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

PADDING = -100
"""The target of a position past the end of its row, which no loss counts."""


class Window(NamedTuple):
    inputs: Int[Tensor, "time batch"]
    targets: Int[Tensor, "time batch"]


class Windows:
    """A sequence cut into `rows` consecutive pieces, which are read side by side.

    Each row of a window continues that row of the window before, so a state can be carried. Every
    element but the first is a target exactly once. Rows differ in length by one at most, so only
    the very last step holds padding, and no state that matters ever sees it.
    """

    def __init__(self, sequence: Int[Tensor, " length"], rows: int, unroll: int) -> None:
        self.inputs = pad_sequence(list(sequence[:-1].tensor_split(rows)))
        self.targets = pad_sequence(list(sequence[1:].tensor_split(rows)), padding_value=PADDING)
        self.unroll = unroll

    def __len__(self) -> int:
        return -(-len(self.inputs) // self.unroll)

    def __iter__(self) -> Iterator[Window]:
        for start in range(0, len(self.inputs), self.unroll):
            steps = slice(start, start + self.unroll)
            yield Window(self.inputs[steps], self.targets[steps])
