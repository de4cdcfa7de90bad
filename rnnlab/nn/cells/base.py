"""The contract of a cell, and the weights that the classic cells have in common."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler.modes import runs_only
from rnnlab.nn.weights import reinitialize

State = Any
"""A tensor, or tuples and dicts of them. Every tensor has the batch on its first axis."""

SequenceFunction = Callable[[Tensor, State], tuple[Tensor, State]]


class Cell(nn.Module):
    """One step of a recurrence. Looping, masking, stacking and fusion belong to `Recurrent`.

    >>> class Sum(Cell):
    ...     def initial_state(self, batch_size):
    ...         return self.zeros(batch_size, 3)
    ...     def forward(self, x, total):
    ...         return total + x, total + x
    """

    def initial_state(self, batch_size: int) -> State:
        """The state before the first step."""
        raise NotImplementedError(f"{type(self).__name__} must define initial_state(batch_size)")

    def forward(self, x: Any, state: State) -> tuple[Any, State]:
        """Take one step, and return `(output, next_state)`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, state)")

    def zeros(self, *shape: int) -> Tensor:
        """Zeros with the dtype and device of this cell's weights."""
        # This runs on every call, and its own parameters are much the quickest to reach.
        weights = chain(self._parameters.values(), self.parameters(), self.buffers())
        like = next((w for w in weights if w is not None and w.is_floating_point()), None)
        return torch.zeros(shape) if like is None else like.new_zeros(shape)

    def reset_parameters(self) -> None:
        """Draws the weights of all the parts anew. A cell with weights of its own overrides it."""
        if any(weight is not None for weight in self._parameters.values()):
            raise TypeError(f"{type(self).__name__} has parameters but no reset_parameters()")
        reinitialize(self)

    def runs_only(self, forward: Callable[..., Any]) -> bool:
        """Whether a call runs `forward` and nothing else: no override, patch or hook."""
        return runs_only(self, forward)

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        """PyTorch's own kernel for all steps of this cell, if it beats generated code on `x`."""
        return None


class ClassicCell(Cell):
    """Weights for `gates` maps of the input and of `h`, named and drawn as in `torch.nn`.

    `h_size` is the width that a row of `weight_hh` reads, and `filter` the extent of a convolution.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        gates: int,
        bias: bool,
        h_size: int | None = None,
        filter: Sequence[int] = (),
    ) -> None:
        super().__init__()
        check_sizes(input_size=input_size, hidden_size=hidden_size)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.fan = hidden_size * math.prod(filter)
        self.weight_ih = self.new_weight(gates * hidden_size, input_size, *filter)
        self.weight_hh = self.new_weight(gates * hidden_size, h_size or hidden_size, *filter)
        self.bias_ih = self.new_weight(gates * hidden_size) if bias else None
        self.bias_hh = self.new_weight(gates * hidden_size) if bias else None
        self.recurrent_dropout: nn.Module | None = None

    def new_weight(self, *shape: int) -> nn.Parameter:
        """Drawn from `U(-1/√fan, 1/√fan)`, where `fan` is `hidden_size` times a filter's area."""
        return nn.Parameter(torch.empty(shape).uniform_(-(self.fan**-0.5), self.fan**-0.5))

    def reset_parameters(self) -> None:
        for weight in self.parameters(recurse=False):
            nn.init.uniform_(weight, -(self.fan**-0.5), self.fan**-0.5)

    def dropped(self, h: Tensor) -> Tensor:
        """`h` as the recurrent weights see it. `VariationalDropout` must spare other uses of it."""
        return optionally(self.recurrent_dropout, h)

    def initial_state(self, batch_size: int) -> State:
        return self.zeros(batch_size, self.hidden_size)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def optionally(module: nn.Module | None, value: Tensor) -> Tensor:
    return value if module is None else module(value)


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int) or size < 1:
            raise ValueError(f"{name} must be a positive whole number, got {size!r}")
