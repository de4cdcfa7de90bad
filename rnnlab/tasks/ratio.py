"""A score that is one sum divided by another."""

import torch
from torch import Tensor
from torchmetrics import Metric


class Ratio(Metric):
    """In float64. Unlike torchmetrics' `MeanMetric`, it never leaves out a NaN."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("total", torch.zeros((), dtype=torch.float64), "sum")
        self.add_state("count", torch.zeros((), dtype=torch.float64), "sum")

    def update(self, values: Tensor, count: Tensor | int | None = None) -> None:
        """`count` defaults to the number of `values`."""
        self.total += values.sum(dtype=torch.float64)
        self.count += values.numel() if count is None else count

    def compute(self) -> Tensor:
        return self.total / self.count
