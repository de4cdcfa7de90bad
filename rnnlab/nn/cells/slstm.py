"""The scalar LSTM with exponential gates."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import linear, logsigmoid

from rnnlab.nn.cells.base import ClassicCell, check_sizes


class SLSTMState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    normalizer: Tensor
    stabilizer: Tensor


class SLSTMCell(ClassicCell):
    """The sLSTM of Beck et al. (2024), with a sigmoid forget gate.

        i, f, z, o = W_ih x + b_ih + W_hh h + b_hh
        c' = sigmoid(f) * c + exp(i) * tanh(z)
        n' = sigmoid(f) * n + exp(i)
        h' = sigmoid(o) * c' / n'

    `c` and `n` are stored divided by `exp(m)`, where the stabiliser `m` follows the larger term of
    `n'`, so nothing overflows. With several `heads`, a unit sees only its own head's part of `h`.

    >>> cell = SLSTMCell(3, 6, heads=2)
    >>> cell(torch.ones(2, 3), cell.initial_state(2))[0].shape
    torch.Size([2, 6])
    """

    def __init__(
        self, input_size: int, hidden_size: int, heads: int = 1, bias: bool = True
    ) -> None:
        check_sizes(hidden_size=hidden_size, heads=heads)
        if hidden_size % heads:
            raise ValueError(f"hidden_size {hidden_size} does not divide into {heads} heads")
        super().__init__(input_size, hidden_size, gates=4, bias=bias, h_size=hidden_size // heads)
        self.heads = heads

    def initial_state(self, batch_size: int) -> SLSTMState:
        return SLSTMState(*(self.zeros(batch_size, self.hidden_size) for _ in range(4)))

    def forward(
        self, x: Float[Tensor, "batch input"], state: tuple[Tensor, Tensor, Tensor, Tensor]
    ) -> tuple[Float[Tensor, "batch hidden"], SLSTMState]:
        h, c, n, m = state
        from_state = linear(self.dropped(h), self._recurrent_matrix(), self.bias_hh)
        i, f, z, o = (linear(x, self.weight_ih, self.bias_ih) + from_state).chunk(4, dim=-1)
        log_kept = logsigmoid(f) + m
        m = torch.where(n == 0, i, torch.maximum(log_kept, i))
        kept, written = (log_kept - m).clamp_max(0).exp(), (i - m).exp()
        c = kept * c + written * torch.tanh(z)
        n = kept * n + written
        # From the initial state n is never below 1. Zoneout or a learned state could take it to 0.
        h = torch.sigmoid(o) * c / n.clamp_min(1)
        return h, SLSTMState(h, c, n, m)

    def _recurrent_matrix(self) -> Tensor:
        """`weight_hh` laid out block-diagonally, so that all heads take one product."""
        if self.heads == 1:
            return self.weight_hh
        width = self.hidden_size // self.heads
        own_head = torch.eye(self.heads, dtype=self.weight_hh.dtype, device=self.weight_hh.device)
        blocks = self.weight_hh.view(4, self.heads, width, 1, width) * own_head[:, None, :, None]
        return blocks.reshape(4 * self.hidden_size, self.hidden_size)
