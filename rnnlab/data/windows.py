"""Cutting one long sequence into batches for truncated backpropagation."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rnnlab.data.batches import Batches

PADDING = -100
"""The target of a position past the end of its row, which no loss counts."""


class Window(NamedTuple):
    inputs: Int[Tensor, "time batch"]
    targets: Int[Tensor, "time batch"]


class Windows(Batches[Window]):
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

    def numbers(self) -> Iterable[np.ndarray]:
        return repeat(np.arange(self.inputs.shape[1]), len(self))

    def build(self, place: int, numbers: np.ndarray) -> Window:
        steps = slice(place * self.unroll, (place + 1) * self.unroll)
        inputs, targets = self.inputs[steps], self.targets[steps]
        if len(numbers) == inputs.shape[1]:
            return Window(inputs, targets)
        return Window(inputs[:, numbers], targets[:, numbers])
