"""The gated recurrent unit, and its minimal form."""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from rnnlab.nn.cells.base import Cell, ClassicCell, SequenceFunction, check_sizes
from rnnlab.nn.cells.library import cudnn_is_faster, run_with_one_state

Affine = tuple[Tensor, Tensor | None]


class GRUCell(ClassicCell):
    """The GRU of Cho et al. (2014). By default the reset follows the product, as in `torch.nn`.

        r  = sigmoid(W_ir x + b_ir + W_hr h + b_hr)
        z  = sigmoid(W_iz x + b_iz + W_hz h + b_hz)
        n  = tanh(W_in x + b_in + r * (W_hn h + b_hn))
        h' = (1 - z) * n + z * h

    With `reset_before`, as in the paper and in Torch7, `n = tanh(W_in x + b_in + W_hn (r * h) +
    b_hn)`. The state is `h`. The weights hold the gates in the order r, z, n.

    >>> cell = GRUCell(3, 5)
    >>> output, h = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> output.shape
    torch.Size([2, 5])
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, reset_before: bool = False
    ) -> None:
        super().__init__(input_size, hidden_size, gates=3, bias=bias)
        self.reset_before = reset_before

    def forward(
        self, x: Float[Tensor, "batch input"], state: Float[Tensor, "batch hidden"]
    ) -> tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]]:
        x_r, x_z, x_n = linear(x, self.weight_ih, self.bias_ih).chunk(3, dim=-1)
        h = self.dropped(state)
        if self.reset_before:
            gates, candidate = split_rows(self.weight_hh, self.bias_hh, 2 * self.hidden_size)
            h_r, h_z = linear(h, *gates).chunk(2, dim=-1)
            recalled = linear(torch.sigmoid(x_r + h_r) * h, *candidate)
        else:
            h_r, h_z, h_n = linear(h, self.weight_hh, self.bias_hh).chunk(3, dim=-1)
            recalled = torch.sigmoid(x_r + h_r) * h_n
        z = torch.sigmoid(x_z + h_z)
        h = (1 - z) * torch.tanh(x_n + recalled) + z * state
        return h, h

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        plain = not (self._modules or self.reset_before) and self.runs_only(GRUCell.forward)
        suits = plain and cudnn_is_faster(self, x)
        return partial(run_with_one_state, torch.gru, self) if suits else None


class MinGRUCell(Cell):
    """The minimal GRU of Feng et al. (2024), whose gates see only the input.

        z  = sigmoid(W_z x + b_z)
        h' = (1 - z) * h + z * (W_n x + b_n)

    The state is `h`, of any sign. `gates` holds z and then n, drawn as in `torch.nn.Linear`.

    >>> cell = MinGRUCell(3, 5)
    >>> cell(torch.ones(2, 3), cell.initial_state(2))[0].shape
    torch.Size([2, 5])
    """

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        check_sizes(input_size=input_size, hidden_size=hidden_size)
        self.hidden_size = hidden_size
        self.gates = nn.Linear(input_size, 2 * hidden_size, bias)

    def initial_state(self, batch_size: int) -> Tensor:
        return self.zeros(batch_size, self.hidden_size)

    def forward(
        self, x: Float[Tensor, "batch input"], state: Float[Tensor, "batch hidden"]
    ) -> tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]]:
        z, candidate = self.gates(x).chunk(2, dim=-1)
        z = torch.sigmoid(z)
        h = (1 - z) * state + z * candidate
        return h, h


def split_rows(weight: Tensor, bias: Tensor | None, rows: int) -> tuple[Affine, Affine]:
    """An affine map as two: its first `rows` outputs, and the rest."""
    sizes = [rows, len(weight) - rows]
    first, rest = weight.split(sizes)
    biases = (None, None) if bias is None else bias.split(sizes)
    return (first, biases[0]), (rest, biases[1])
