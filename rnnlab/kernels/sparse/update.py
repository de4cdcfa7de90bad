"""An optimiser's step on some rows of a table."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlab.kernels.sparse.checks import check_like, check_table
from rnnlab.kernels.sparse.library import kernels_for, operator


class RowRule(NamedTuple):
    """The coefficients of one update, of which SGD, Adagrad and AdamW are special cases.

    A line is skipped when its state (`mean`, `square` or `peak`) is not given.

        g      = scale * gradient + decay * w
        mean   = mean_keep * mean + mean_gain * g
        step   = gradient_share * g + mean_share * mean              (g, without a mean)
        square = square_keep * square + square_gain * g * g
        peak   = max(peak, square)                                   (stands for square below)
        step   = step / (root_scale * sqrt(square) + eps)
        w      = keep * w - rate * step
    """

    rate: float
    scale: float = 1.0
    decay: float = 0.0
    keep: float = 1.0
    mean_keep: float = 0.0
    mean_gain: float = 1.0
    gradient_share: float = 0.0
    mean_share: float = 1.0
    square_keep: float = 1.0
    square_gain: float = 1.0
    root_scale: float = 1.0
    eps: float = 0.0


@operator(lambda *arguments: None, mutates=("table", "mean", "square", "peak"))
def update_rows(
    table: Tensor,
    mean: Tensor | None,
    square: Tensor | None,
    peak: Tensor | None,
    rows: Tensor,
    grads: Tensor,
    rule: Sequence[float],
) -> None:
    """Applies a `RowRule` to `rows`, which must be distinct. One outside the table is skipped."""
    changed = [tensor for tensor in (table, mean, square, peak) if tensor is not None]
    for tensor in changed:
        check_table(tensor)
        check_like("An optimiser's state", tensor, table.dtype, table.shape)
    check_like("rows", rows, torch.int64, grads.shape[:1])
    check_like("grads", grads, table.dtype, (*rows.shape, *table.shape[1:]))
    arguments = table, mean, square, peak, rows.contiguous(), grads.contiguous(), RowRule(*rule)
    kernels_for(table).update_rows(*arguments)
    torch.autograd.graph.increment_version(changed)
