"""The gated recurrent unit."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear

from rnnlab.nn.cells.base import ClassicCell


class GRUCell(ClassicCell):
    """The GRU of Cho et al. (2014), as `torch.nn.GRUCell`: the reset follows the product.

        r  = sigmoid(W_ir x + b_ir + W_hr h + b_hr)
        z  = sigmoid(W_iz x + b_iz + W_hz h + b_hz)
        n  = tanh(W_in x + b_in + r * (W_hn h + b_hn))
        h' = (1 - z) * n + z * h

    The state is `h`. The weights hold the gates in the order r, z, n.

    >>> cell = GRUCell(3, 5)
    >>> output, h = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> output.shape
    torch.Size([2, 5])
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__(input_size, hidden_size, gates=3, bias=bias)

    def forward(
        self, x: Float[Tensor, "batch input"], state: Float[Tensor, "batch hidden"]
    ) -> tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]]:
        x_r, x_z, x_n = linear(x, self.weight_ih, self.bias_ih).chunk(3, dim=-1)
        h_r, h_z, h_n = linear(state, self.weight_hh, self.bias_hh).chunk(3, dim=-1)
        r = torch.sigmoid(x_r + h_r)
        z = torch.sigmoid(x_z + h_z)
        n = torch.tanh(x_n + r * h_n)
        h = (1 - z) * n + z * state
        return h, h
