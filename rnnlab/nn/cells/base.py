"""The contract of a cell, and the weights that the classic cells have in common."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler.modes import has_hooks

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

    def runs_only(self, forward: Callable[..., Any]) -> bool:
        """Whether a call runs `forward` and nothing else: no override, patch or hook."""
        return getattr(self.forward, "__func__", None) is forward and not has_hooks(self)

    def library_kernel(self, x: Tensor) -> SequenceFunction | None:
        """PyTorch's own kernel for all steps of this cell, if it beats generated code on `x`."""
        return None


class ClassicCell(Cell):
    """Weights for `gates` affine maps of the input and of `h`, named and drawn as in `torch.nn`."""

    def __init__(self, input_size: int, hidden_size: int, gates: int, bias: bool) -> None:
        super().__init__()
        for name, size in (("input_size", input_size), ("hidden_size", hidden_size)):
            if isinstance(size, bool) or not isinstance(size, int) or size < 1:
                raise ValueError(f"{name} must be a positive whole number, got {size!r}")
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.weight_ih = nn.Parameter(torch.empty(gates * hidden_size, input_size))
        self.weight_hh = nn.Parameter(torch.empty(gates * hidden_size, hidden_size))
        self.bias_ih = nn.Parameter(torch.empty(gates * hidden_size)) if bias else None
        self.bias_hh = nn.Parameter(torch.empty(gates * hidden_size)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weights and biases from `U(-1/√hidden_size, 1/√hidden_size)`."""
        bound = self.hidden_size**-0.5
        for weight in self.parameters(recurse=False):
            nn.init.uniform_(weight, -bound, bound)

    def initial_state(self, batch_size: int) -> State:
        return self.zeros(batch_size, self.hidden_size)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"
