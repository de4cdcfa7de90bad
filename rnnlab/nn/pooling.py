"""One vector for a whole sequence."""

from typing import Literal

import torch
from torch import Tensor, nn

from rnnlab.nn.cells.base import State
from rnnlab.nn.padding import Lengths, checked_flags


class Pool(nn.Module):
    """Each feature's maximum or mean over a row's real steps, or zero if it has none.

    >>> Pool("mean")(torch.arange(6.0).view(3, 2, 1), lengths=[3, 1])[0].tolist()
    [[2.0], [1.0]]
    """

    holds_recurrence = True  # So that containers pass it their mask.
    reads_ahead = True
    changes_steps = True

    def __init__(self, mode: Literal["max", "mean"] = "max", batch_first: bool = False) -> None:
        super().__init__()
        if mode not in ("max", "mean"):
            raise ValueError(f"mode must be max or mean; got {mode!r}")
        self.mode, self.batch_first = mode, batch_first

    def initial_state(self, batch_size: int) -> tuple[()]:
        return ()

    def forward(
        self,
        x: Tensor,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> tuple[Tensor, tuple[()]]:
        x = x.transpose(0, 1) if self.batch_first else x
        mask = checked_flags(x, self.batch_first, mask, None, lengths).get("mask")
        if mask is None:
            return x.amax(0) if self.mode == "max" else x.mean(0), ()
        mask = mask.reshape(*mask.shape, *[1] * (x.dim() - 2))
        if self.mode == "max":
            return x.where(mask, -torch.inf).amax(0).where(mask.any(0), 0), ()
        return x.where(mask, 0).sum(0) / mask.sum(0).clamp(min=1), ()
