"""The convolutional LSTM."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from rnnlab.nn.cells.base import ClassicCell, check_sizes
from rnnlab.nn.cells.lstm import LSTMState, update_memory

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


class ConvLSTMCell(ClassicCell):
    """The ConvLSTM of Shi et al. (2015): an `LSTMCell` with convolutions for its products.

    `grid` is the extent of a frame, in one to three dimensions, which the convolutions keep. Inputs
    are `[batch, input_size, *grid]`; `h` and `c` are `[batch, hidden_size, *grid]`. A peephole has
    one weight for each channel.

    >>> cell = ConvLSTMCell(1, 4, grid=(8, 6))
    >>> cell(torch.ones(2, 1, 8, 6), cell.initial_state(2))[0].shape
    torch.Size([2, 4, 8, 6])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        grid: Sequence[int],
        kernel_size: int = 3,
        bias: bool = True,
        peepholes: bool = False,
        forget_bias: float = 0.0,
    ) -> None:
        check_sizes(kernel_size=kernel_size, **{f"grid[{i}]": n for i, n in enumerate(grid)})
        if len(grid) not in _CONVOLUTIONS:
            raise ValueError(f"grid must have 1, 2 or 3 extents, got {list(grid)}")
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd to keep the grid centred, got {kernel_size}")
        super().__init__(input_size, hidden_size, 4, bias, filter=[kernel_size] * len(grid))
        self.grid = tuple(grid)
        self.forget_bias = forget_bias
        self.peephole = self.new_weight(3, hidden_size, *[1] * len(grid)) if peepholes else None

    def initial_state(self, batch_size: int) -> LSTMState:
        shape = batch_size, self.hidden_size, *self.grid
        return LSTMState(self.zeros(*shape), self.zeros(*shape))

    def forward(
        self, x: Float[Tensor, "batch ..."], state: tuple[Tensor, Tensor]
    ) -> tuple[Float[Tensor, "batch hidden ..."], LSTMState]:
        if x.shape[1:] != (self.input_size, *self.grid):
            expected = [self.input_size, *self.grid]
            raise ValueError(f"Expected frames of the shape {expected}, got {list(x.shape[1:])}")
        h, c = state
        convolve, padding = _CONVOLUTIONS[len(self.grid)], self.weight_ih.shape[-1] // 2
        gates = convolve(x, self.weight_ih, self.bias_ih, padding=padding)
        gates = gates + convolve(self.dropped(h), self.weight_hh, self.bias_hh, padding=padding)
        c, o = update_memory(gates, c, self.peephole, self.forget_bias)
        h = o * torch.tanh(c)
        return h, LSTMState(h, c)
