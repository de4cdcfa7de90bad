"""From a sequence to one step, and from one step to a sequence."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from rnnlab.nn.cells.base import Cell, State, check_sizes
from rnnlab.nn.loop import Loop
from rnnlab.nn.padding import Lengths, checked_flags
from rnnlab.nn.recurrent import Recurrent
from rnnlab.nn.state import first_tensor, select, suit
from rnnlab.nn.wrappers import Wrapper


class _Feedback(Wrapper):
    """Reads its own last output, which travels beside the cell's state."""

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        previous, inner = state
        output, inner = self.cell(previous, inner)
        if output.shape != previous.shape:
            raise ValueError(
                f"A decoder feeds its output back, but the input has the size "
                f"{list(previous.shape[1:])} and the output {list(output.shape[1:])}"
            )
        return output, (output, inner)


class RecurrentDecoder(Recurrent):
    """Takes one `[batch, ...]` input, and feeds the cell its own output for `steps` steps in all.

    It returns `(outputs, the cell's final state)`. To go on, pass that state and the last output.
    A container's mask describes the sequence before the decoder, and is not used.

    >>> from rnnlab.nn import GRUCell
    >>> RecurrentDecoder(GRUCell(4, 4), steps=6, backend="eager")(torch.ones(2, 4))[0].shape
    torch.Size([6, 2, 4])
    """

    changes_steps = True

    def __init__(
        self, cell: Cell, steps: int, backend: str = "auto", batch_first: bool = False
    ) -> None:
        check_sizes(steps=steps)
        super().__init__(_Feedback(cell), backend, batch_first)
        self.steps = steps

    def forward(self, x: Any, state: State = None, *args: Any, **kwargs: Any) -> tuple[Any, State]:
        y, (_, state) = super().forward(x, state)
        return y, state

    def loop(self, x: Any, state: State = None, *args: Any, **kwargs: Any) -> Loop:
        axis = int(self.batch_first)
        repeated = x.unsqueeze(axis).expand(*x.shape[:axis], self.steps, *x.shape[axis:])
        return super().loop(repeated, (x, state))

    def _start(self, x: Tensor) -> State:
        return x[0], suit(self.initial_state(x.shape[1]), x)


class LastStep(nn.Module):
    """Each row's value at its last real step, or zeros if it has none. Its state is `()`.

    >>> LastStep()(torch.arange(6).view(3, 2), lengths=[3, 1])[0]
    tensor([4, 1])
    """

    holds_recurrence = True  # So that containers pass it their mask.
    reads_ahead = True
    changes_steps = True

    def __init__(self, batch_first: bool = False) -> None:
        super().__init__()
        self.batch_first = batch_first

    def initial_state(self, batch_size: int) -> tuple[()]:
        return ()

    def forward(
        self,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> tuple[Tensor, tuple[()]]:
        if isinstance(x, PackedSequence):
            x, lengths = pad_packed_sequence(x, self.batch_first)
        x = first_tensor(x.transpose(0, 1) if self.batch_first else x)
        mask = checked_flags(x, self.batch_first, mask, None, lengths).get("mask")
        if mask is None:
            return x[-1], ()
        last = (torch.arange(len(x), device=x.device)[:, None] * mask).amax(dim=0)
        return select(mask.any(dim=0), x[last, torch.arange(x.shape[1], device=x.device)]), ()
