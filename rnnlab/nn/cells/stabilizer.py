"""The norm stabiliser."""

import torch
from torch import Tensor

from rnnlab.nn.cells.base import Cell
from rnnlab.nn.scope import scope
from rnnlab.nn.tape import report


class NormStabilizer(Cell):
    """Passes its input on, and penalises changes in its norm (Krueger and Memisevic, 2016).

        penalty = beta * Σ_t mean over the batch of (‖x[t]‖ - ‖x[t-1]‖)²

    Put it in a stack after the cell to be stabilised; the open `Tape` gets the penalty. Its state,
    the last norm and whether there is one, lets it follow masks, resets and chunks.

    >>> from rnnlab.nn import Recurrent, Tape
    >>> with Tape() as tape:
    ...     y, _ = Recurrent(NormStabilizer(0.5), "eager")(torch.tensor([[[3.0, 4]], [[0, 1]]]))
    >>> tape.penalty()
    tensor(8.)
    """

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        if not beta >= 0:
            raise ValueError(f"beta must be zero or more, got {beta}")
        self.beta = beta
        self.register_buffer("_like", torch.zeros(()), persistent=False)  # Follows `.to()`.

    def initial_state(self, batch_size: int) -> tuple[Tensor, Tensor]:
        norm = self.zeros(batch_size)
        return norm, torch.zeros_like(norm, dtype=torch.bool)

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        previous, started = state
        norm = torch.linalg.vector_norm(x.reshape(len(x), -1), dim=1)
        if scope.tape is not None:
            change = torch.where(started, norm - previous, 0)
            report({"penalties": [self.beta * change * change]})
        return x, (norm, torch.ones_like(started))
