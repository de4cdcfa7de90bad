"""The Elman cell."""

from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import linear

from rnnlab.compiler.modes import has_hooks
from rnnlab.nn.cells.base import ClassicCell, SequenceFunction, State
from rnnlab.nn.cells.library import cudnn_is_faster, run_with_one_state

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "sigmoid": nn.Sigmoid, "identity": nn.Identity}
_LIBRARY_KERNELS: dict[type, Any] = {nn.Tanh: torch.rnn_tanh, nn.ReLU: torch.rnn_relu}


class RNNCell(ClassicCell):
    """Elman's cell (1990), as `torch.nn.RNNCell`. `activation` is a name or any module.

        h' = activation(W_ih x + b_ih + W_hh h + b_hh)

    The state is `h`. With `start_bias`, a learned vector stands in for `W_hh h + b_hh` at the first
    step, and the state is `(h, started)` with a boolean for each row.

    >>> cell = RNNCell(3, 5, activation="relu")
    >>> output, h = cell(torch.ones(2, 3), cell.initial_state(2))
    >>> output.shape
    torch.Size([2, 5])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str | nn.Module = "tanh",
        bias: bool = True,
        start_bias: bool = False,
    ) -> None:
        if not isinstance(activation, nn.Module) and activation not in ACTIVATIONS:
            known = ", ".join(ACTIVATIONS)
            raise ValueError(f"activation must be a module or one of {known}; got {activation!r}")
        super().__init__(input_size, hidden_size, gates=1, bias=bias)
        self.activation = ACTIVATIONS[activation]() if isinstance(activation, str) else activation
        self.start_bias = self.new_weight(hidden_size) if start_bias else None

    def initial_state(self, batch_size: int) -> State:
        h = super().initial_state(batch_size)
        return h if self.start_bias is None else (h, h.new_zeros(batch_size, 1, dtype=torch.bool))

    def forward(
        self, x: Float[Tensor, "batch input"], state: Any
    ) -> tuple[Float[Tensor, "batch hidden"], Any]:
        h, started = (state, None) if self.start_bias is None else state
        from_state = linear(self.dropped(h), self.weight_hh, self.bias_hh)
        if self.start_bias is not None and started is not None:
            from_state = torch.where(started, from_state, self.start_bias)
        h = self.activation(linear(x, self.weight_ih, self.bias_ih) + from_state)
        return h, h if started is None else (h, torch.ones_like(started))

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        function = _LIBRARY_KERNELS.get(type(self.activation))
        options = (
            self.recurrent_dropout or self.start_bias is not None or has_hooks(self.activation)
        )
        if function is None or options or not self.runs_only(RNNCell.forward):
            return None
        return partial(run_with_one_state, function, self) if cudnn_is_faster(self, x) else None
