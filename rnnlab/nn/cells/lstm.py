"""Long short-term memory."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from rnnlab.nn.cells.base import ClassicCell, SequenceFunction, check_sizes, optionally
from rnnlab.nn.cells.library import cudnn_is_faster, run_library, suits_library

# From benchmarks/cells.py: generated code beats oneDNN's LSTM up to this width. On AMD's processors
# it does up to the second, and with AVX-512 at any width.
MAX_COMPILED_WIDTH, MAX_COMPILED_WIDTH_ON_AMD = 128, 256


class LSTMState(NamedTuple):
    """`(h, c)`, in the order of `torch.nn.LSTM`."""

    hidden: Tensor
    cell: Tensor


class LSTMCell(ClassicCell):
    """The LSTM of Hochreiter and Schmidhuber (1997). With no options it is `torch.nn.LSTMCell`.

        i, f, g, o = N(W_ih x) + N(W_hh h) + b_ih + b_hh
        c' = sigmoid(f + p_f * c + forget_bias) * c + sigmoid(i + p_i * c) * tanh(g)
        h' = W_hr (sigmoid(o + p_o * c') * tanh(N(c')))

    `N` is the identity or, with `layer_norm`, a layer normalisation (Ba et al., 2016): three
    separate ones, with a gain each and a shift for `c'` alone, since the gates have a bias.
    `peepholes` adds the vectors `p` (Gers and Schmidhuber, 2000), and `projection_size` the matrix
    `W_hr` (Sak et al., 2014). `forget_bias` is a constant, so it outlives any initialisation.

    >>> cell = LSTMCell(3, 5, layer_norm=True)
    >>> output, state = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> state.cell.shape
    torch.Size([2, 5])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        layer_norm: bool = False,
        peepholes: bool = False,
        projection_size: int | None = None,
        forget_bias: float = 0.0,
    ) -> None:
        if projection_size is not None:
            check_sizes(projection_size=projection_size)
        super().__init__(input_size, hidden_size, gates=4, bias=bias, h_size=projection_size)
        self.forget_bias = forget_bias
        self.projection_size = projection_size
        self.weight_hr = self.new_weight(projection_size, hidden_size) if projection_size else None
        self.peephole = self.new_weight(3, hidden_size) if peepholes else None
        self.norm_ih = nn.LayerNorm(4 * hidden_size, bias=False) if layer_norm else None
        self.norm_hh = nn.LayerNorm(4 * hidden_size, bias=False) if layer_norm else None
        self.norm_cell = nn.LayerNorm(hidden_size) if layer_norm else None

    def initial_state(self, batch_size: int) -> LSTMState:
        c = self.zeros(batch_size, self.hidden_size)
        return LSTMState(c.new_zeros(batch_size, self.projection_size or self.hidden_size), c)

    def forward(
        self,
        x: Float[Tensor, "batch input"],
        state: tuple[Float[Tensor, "batch output"], Float[Tensor, "batch hidden"]],
    ) -> tuple[Float[Tensor, "batch output"], LSTMState]:
        h, c = state
        gates = optionally(self.norm_ih, linear(x, self.weight_ih))
        gates = gates + optionally(self.norm_hh, linear(self.dropped(h), self.weight_hh))
        if self.bias_ih is not None and self.bias_hh is not None:
            gates = gates + (self.bias_ih + self.bias_hh)
        c, o = update_memory(gates, c, self.peephole, self.forget_bias)
        h = o * torch.tanh(optionally(self.norm_cell, c))
        if self.weight_hr is not None:
            h = linear(h, self.weight_hr)
        return h, LSTMState(h, c)

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        options = self._modules or self.forget_bias or self.projection_size
        if options or self.peephole is not None or not self.runs_only(LSTMCell.forward):
            return None
        on_cpu = x.is_cpu and suits_library(x) and not self._compiles_faster()
        return self._run_torch_lstm if on_cpu or cudnn_is_faster(self, x) else None

    def _compiles_faster(self) -> bool:
        if self.hidden_size <= MAX_COMPILED_WIDTH:
            return True
        from rnnlab.kernels.cpu.machine import BLAS_IS_SLOW, IS_AMD  # This brings in Numba.

        return BLAS_IS_SLOW or (IS_AMD and self.hidden_size <= MAX_COMPILED_WIDTH_ON_AMD)

    def _run_torch_lstm(self, x: Tensor, state: LSTMState) -> tuple[Tensor, LSTMState]:
        y, after = run_library(torch.lstm, self, x, state)
        return y, LSTMState(*after)


def update_memory(
    gates: Tensor, c: Tensor, peephole: Tensor | None, forget_bias: float
) -> tuple[Tensor, Tensor]:
    """The next `c` and the output gate, from the sums for i, f, g and o along the second axis."""
    i, f, g, o = gates.chunk(4, dim=1)
    if peephole is not None:
        i, f = i + peephole[0] * c, f + peephole[1] * c
    c = torch.sigmoid(f + forget_bias if forget_bias else f) * c + torch.sigmoid(i) * torch.tanh(g)
    return c, torch.sigmoid(o if peephole is None else o + peephole[2] * c)
