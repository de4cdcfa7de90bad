"""The Elman cell."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear

from rnnlab.nn.cells.base import ClassicCell

ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu, "sigmoid": torch.sigmoid}


class RNNCell(ClassicCell):
    """Elman's cell (1990), as `torch.nn.RNNCell`. The state is `h`.

        h' = activation(W_ih x + b_ih + W_hh h + b_hh)

    >>> cell = RNNCell(3, 5, activation="relu")
    >>> output, h = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> output.shape
    torch.Size([2, 5])
    """

    def __init__(
        self, input_size: int, hidden_size: int, activation: str = "tanh", bias: bool = True
    ) -> None:
        if activation not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"activation must be one of {known}; got {activation!r}")
        super().__init__(input_size, hidden_size, gates=1, bias=bias)
        self.activation = activation

    def forward(
        self, x: Float[Tensor, "batch input"], state: Float[Tensor, "batch hidden"]
    ) -> tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]]:
        from_input = linear(x, self.weight_ih, self.bias_ih)
        h = ACTIVATIONS[self.activation](from_input + linear(state, self.weight_hh, self.bias_hh))
        return h, h
