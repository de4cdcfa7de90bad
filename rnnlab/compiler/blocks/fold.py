"""Folds a small table into the product of its rows: `table[keys] @ w = (table @ w)[keys]`."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rnnlab.compiler.blocks.wiring import Feed, View

# Folding has to spare this many multiply-adds, and a row of the table costs as much as
# ROW_COST steps. A shallower product takes no longer than looking its result up.
MIN_SPARED_WORK, ROW_COST, MIN_DEPTH = 1 << 23, 4, 16


def folding_pays(table: Tensor, feed: Feed, steps: int) -> bool:
    """`steps` counts those of all rows."""
    rows, depth = table.shape
    spared = (steps - ROW_COST * rows) * sum(math.prod(weight.shape) for weight in feed.weights)
    if spared < MIN_SPARED_WORK or depth < MIN_DEPTH:
        return False
    # A row that no key names must not reach the weight's gradient as 0 * NaN.
    return math.isfinite(table.detach().sum())


def folded_table(table: Tensor, feed: Feed, sources: Sequence[Tensor]) -> Tensor:
    def matrix(view: View) -> Tensor:
        values = sources[view.source].contiguous().flatten()[view.offset :]
        return values.as_strided(view.shape, view.strides)

    table = table.clone()  # A lookup lets its table change before the backward pass.
    return torch.cat([table @ matrix(weight) for weight in feed.weights], dim=1)
