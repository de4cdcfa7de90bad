"""Long short-term memory."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from rnnlab.nn.cells.base import ClassicCell, SequenceFunction

# From benchmarks/cells.py: generated code beats oneDNN's LSTM up to this width, given at least this
# many rows over all steps to repay its fixed cost of 0.1 ms.
MAX_COMPILED_WIDTH = 64
MIN_COMPILED_ROWS = 200


class LSTMState(NamedTuple):
    """`(h, c)`, in the order of `torch.nn.LSTM`."""

    hidden: Tensor
    cell: Tensor


class LSTMCell(ClassicCell):
    """The LSTM of Hochreiter and Schmidhuber (1997) with a forget gate, as `torch.nn.LSTMCell`.

        i, f, g, o = N(W_ih x) + N(W_hh h) + b_ih + b_hh
        c' = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h' = sigmoid(o) * tanh(N(c'))

    `N` is the identity or, with `layer_norm`, a layer normalisation (Ba et al., 2016): three
    separate ones, with a gain each and a shift for `c'` alone, since the gates have a bias.

    >>> cell = LSTMCell(3, 5, layer_norm=True)
    >>> output, state = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> state.cell.shape
    torch.Size([2, 5])
    """

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, layer_norm: bool = False
    ) -> None:
        super().__init__(input_size, hidden_size, gates=4, bias=bias)
        self.norm_ih = nn.LayerNorm(4 * hidden_size, bias=False) if layer_norm else None
        self.norm_hh = nn.LayerNorm(4 * hidden_size, bias=False) if layer_norm else None
        self.norm_cell = nn.LayerNorm(hidden_size) if layer_norm else None

    def initial_state(self, batch_size: int) -> LSTMState:
        shape = batch_size, self.hidden_size
        return LSTMState(self.zeros(*shape), self.zeros(*shape))

    def forward(
        self,
        x: Float[Tensor, "batch input"],
        state: tuple[Float[Tensor, "batch hidden"], Float[Tensor, "batch hidden"]],
    ) -> tuple[Float[Tensor, "batch hidden"], LSTMState]:
        h, c = state
        gates = _apply(self.norm_ih, linear(x, self.weight_ih))
        gates = gates + _apply(self.norm_hh, linear(h, self.weight_hh))
        if self.bias_ih is not None and self.bias_hh is not None:
            gates = gates + (self.bias_ih + self.bias_hh)
        i, f, g, o = gates.chunk(4, dim=-1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(_apply(self.norm_cell, c))
        return h, LSTMState(h, c)

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        plain = self.runs_only(LSTMCell.forward) and not (
            self.norm_ih or self.norm_hh or self.norm_cell
        )
        if not plain or x.dim() != 3 or not x.is_cpu or x.dtype != torch.float32 or not x.numel():
            return None
        if self.hidden_size <= MAX_COMPILED_WIDTH and x.shape[0] * x.shape[1] >= MIN_COMPILED_ROWS:
            return None
        return self._run_torch_lstm

    def _run_torch_lstm(self, x: Tensor, state: LSTMState) -> tuple[Tensor, LSTMState]:
        weights: list[Tensor] = [self.weight_ih, self.weight_hh]
        if x.shape[2] != weights[0].shape[1]:  # `torch.lstm` would read past the weights' end.
            raise ValueError(f"Expected {weights[0].shape[1]} input features, got {x.shape[2]}")
        biases: list[Tensor] = [bias for bias in (self.bias_ih, self.bias_hh) if bias is not None]
        before = [part.unsqueeze(0) for part in state]
        y, h, c = torch.lstm(x, before, weights + biases, bool(biases), 1, 0.0, True, False, False)
        return y, LSTMState(h.squeeze(0), c.squeeze(0))


def _apply(norm: nn.Module | None, value: Tensor) -> Tensor:
    return value if norm is None else norm(value)
