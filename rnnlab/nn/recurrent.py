"""The loop over time."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler import Explanation
from rnnlab.nn.backend import BACKENDS, Choice, Chooser
from rnnlab.nn.cells.base import Cell, State
from rnnlab.nn.convert import cell_from_torch
from rnnlab.nn.state import conform, first_tensor, select, suit


class Recurrent(nn.Module):
    """Runs a cell over a `[time, batch, ...]` sequence and returns `(outputs, final_state)`.

    `mask` and `reset` are boolean `[time, batch]`. Where `reset` is true, the row starts the step
    from the cell's initial state. Where `mask` is false, the input is ignored, the output is zero
    and the state is held.

    `backend` is `eager`, the plain loop that defines what is right; `compiled`, which raises
    `CompileError` where it cannot fuse the cell; or `auto`, the fastest way that works.

    >>> from rnnlab.nn import GRUCell
    >>> layer = Recurrent(GRUCell(3, 5), backend="eager")
    >>> y, h = layer(torch.ones(7, 2, 3))
    >>> y.shape, h.shape
    (torch.Size([7, 2, 5]), torch.Size([2, 5]))
    """

    holds_recurrence = True

    def __init__(self, cell: Cell, backend: str = "auto") -> None:
        super().__init__()
        if not isinstance(cell, Cell):
            hint = "; see Recurrent.from_torch" if isinstance(cell, nn.RNNBase) else ""
            raise TypeError(f"Expected a Cell, got {type(cell).__name__}{hint}")
        self.cell = cell
        self.backend = backend
        self._chooser = Chooser()

    @classmethod
    def from_torch(cls, module: nn.RNNBase, backend: str = "auto") -> "Recurrent":
        """A layer with a copy of the weights of a `torch.nn.LSTM`, `GRU` or `RNN`."""
        return cls(cell_from_torch(module), backend).train(module.training)

    @property
    def backend(self) -> str:
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        if name not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {name!r}")
        self._backend = name

    def forward(
        self, x: Any, state: State = None, mask: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Any, State]:
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            # `torch.compile` would unroll the loop, and compile again for every length.
            return torch.compiler.disable(self.forward)(x, state, mask, reset)
        run, _ = self._choose(x, state, mask, reset)
        return run()

    def explain(
        self, x: Any, state: State = None, mask: Tensor | None = None, reset: Tensor | None = None
    ) -> Explanation:
        """How a call with these arguments runs, and why."""
        _, explain = self._choose(x, state, mask, reset)
        return explain()

    def _choose(self, x: Any, state: State, mask: Tensor | None, reset: Tensor | None) -> Choice:
        like = first_tensor(x)
        initial = suit(self.cell.initial_state(like.shape[1]), like)
        sequences = {"x": x}
        for name, flags in (("mask", mask), ("reset", reset)):
            if flags is None:
                continue
            if flags.dtype != torch.bool or flags.shape != like.shape[:2]:
                raise ValueError(
                    f"{name} must be boolean [time, batch] = {list(like.shape[:2])}, "
                    f"got {flags.dtype} with the shape {list(flags.shape)}"
                )
            sequences[name] = flags.to(like.device)
        if mask is not None:
            # A NaN in the padding would reach the weights' gradients as 0 * NaN.
            sequences["x"] = select(sequences["mask"], x)
        arguments = sequences, conform(state, initial), () if reset is None else initial
        return self._chooser.choose(self.backend, partial(_step, self.cell), self.cell, *arguments)

    def extra_repr(self) -> str:
        return f"backend={self.backend!r}"


def set_backend(model: nn.Module, backend: str) -> None:
    """Sets the back end of every `Recurrent` in `model`."""
    for module in model.modules():
        if isinstance(module, Recurrent):
            module.backend = backend


def _step(cell: Cell, inputs: dict[str, Any], state: State, initial: State) -> tuple[Any, State]:
    """One step, with its mask and reset. Every back end runs or traces this function."""
    if "reset" in inputs:
        state = select(inputs["reset"], initial, state)
    result = cell(inputs["x"], state)
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"{type(cell).__name__}.forward must return (output, next_state)")
    output, after = result
    if "mask" in inputs:
        output = select(inputs["mask"], output)
        after = select(inputs["mask"], conform(after, state, "the next state"), state)
    return output, after
