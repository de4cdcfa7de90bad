"""Layers for windows of a time series."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from rnnlab.nn.cells.base import State, check_sizes
from rnnlab.nn.parts import Modules
from rnnlab.nn.sequential import Sequential


class Patches(nn.Module):
    """Joins every `size` steps into one, so that a loop takes fewer steps over a long window.

    `[time, batch, features]` becomes `[⌈time / size⌉, batch, size * features]`. The last patch ends
    at the last step, and the first is filled up with the first step. Rows hold no padding.

    >>> Patches(2)(torch.arange(3).view(3, 1, 1)).tolist()
    [[[0, 0]], [[1, 2]]]
    """

    changes_steps = True
    reads_ahead = True

    def __init__(self, size: int) -> None:
        super().__init__()
        check_sizes(size=size)
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        count = (x.shape[0] + self.size - 1) // self.size
        starts = x.shape[0] - self.size * (count - torch.arange(count, device=x.device))
        steps = starts[:, None] + torch.arange(self.size, device=x.device)
        return x[steps.clamp(min=0)].transpose(1, 2).flatten(2)


class NormalizedSequential(Sequential):
    """A `Sequential` that sees each window at one level and spread, and answers in the window's.

        y = layers((x - level) / spread) * spread + level

    `x` is `[time, batch, 1]`, without padding. The level is a row's `last` value or its `mean`;
    the spread is its standard deviation, or one without `scale`. The idea is that of reversible
    instance normalisation (Kim et al., 2022), without its learned parameters.
    """

    reads_ahead = True

    def __init__(
        self, layers: Modules, level: Literal["last", "mean"] = "last", scale: bool = True
    ) -> None:
        super().__init__(layers)
        if level not in ("last", "mean"):
            raise ValueError(f"level must be last or mean; got {level!r}")
        self.level, self.scale = level, scale

    def forward(self, x: Any, state: State = None, *args: Any, **kwargs: Any) -> Any:
        mean = x.mean(0)
        level = x[-1] if self.level == "last" else mean
        spread = ((x - mean).square().mean(0) + 1e-5).sqrt() if self.scale else 1
        result = super().forward((x - level) / spread, state, *args, **kwargs)
        if self.holds_recurrence:
            return result[0] * spread + level, result[1]
        return result * spread + level
