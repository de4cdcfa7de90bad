"""An optimiser's step on distinct rows, which threads split among them."""

from array import array
from typing import Any

from numba import types
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.maths import maximum, sqrt
from rnnlab.kernels.cpu.sparse.batch import (
    PREFETCH_DISTANCE,
    accepts,
    inlined,
    reject,
    threads_for_entries,
)
from rnnlab.kernels.cpu.sparse.table import ONE, lanes_of, prefetch, read, stored, write
from rnnlab.kernels.cpu.vector import Pointer, pointer_to
from rnnlab.kernels.sparse.update import RowRule

MEAN, SQUARE, PEAK = 1, 2, 4


def rows_ascend(rows: Tensor, limit: int) -> bool:
    """Whether `rows` lie in the table, each past the one before."""
    return accepts(_ASCEND, rows, rows.numel(), limit, threads=1)


def update_rows(
    table: Tensor,
    mean: Tensor | None,
    square: Tensor | None,
    peak: Tensor | None,
    rows: Tensor,
    grads: Tensor,
    rule: RowRule,
) -> None:
    count, limit, width = rows.numel(), table.shape[0], table.shape[1:].numel()
    present = MEAN * (mean is not None) + SQUARE * (square is not None) + PEAK * (peak is not None)
    tables = [stored(table if state is None else state) for state in (table, mean, square, peak)]
    coefficients = array("d", rule)
    numbers = coefficients.buffer_info()[0], present, count, limit, width
    _UPDATE(*tables, rows, stored(grads), *numbers, threads=threads_for_entries(count, width))


def ascend_part(part: int, parts: int, verdict: int, rows: Pointer, count: int, limit: int) -> None:
    ascending = count == 0 or (rows[0] >= 0 and rows[count - 1] < limit)
    for i in range(1, count):
        ascending &= rows[i - 1] < rows[i]
    if not ascending:
        reject(verdict)


def update_part(
    part: int,
    parts: int,
    table: Pointer,
    mean: Pointer,
    square: Pointer,
    peak: Pointer,
    rows: Pointer,
    grads: Pointer,
    coefficients: int,
    present: int,
    count: int,
    limit: int,
    width: int,
) -> None:
    tables = table, mean, square, peak
    c = pointer_to(types.float64, coefficients)
    rule = RowRule(c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7], c[8], c[9], c[10], c[11])
    stop = count * (part + 1) // parts
    for i in range(count * part // parts, stop):
        row, ahead = rows[i], rows[min(i + PREFETCH_DISTANCE, stop - 1)]
        if not 0 <= row < limit:
            continue
        if width == 1:
            _update_vector(tables, present, rule, row, ahead, read(grads, i, ONE), ONE)
            continue
        for column in range(0, width, lanes_of(table)):
            left, at = width - column, row * width + column
            gradient = read(grads, i * width + column, left)
            _update_vector(tables, present, rule, at, ahead * width + column, gradient, left)


@inlined
def _update_vector(
    tables: Any, present: int, rule: RowRule, at: int, ahead: int, gradient: Any, count: Any
) -> None:
    table, mean, square, peak = tables
    prefetch(table, ahead, ONE)
    w = read(table, at, count)
    step = g = rule.scale * gradient + rule.decay * w
    if present & MEAN:
        prefetch(mean, ahead, ONE)
        m = rule.mean_keep * read(mean, at, count) + rule.mean_gain * g
        write(mean, at, m, count)
        step = rule.gradient_share * g + rule.mean_share * m
    if present & SQUARE:
        prefetch(square, ahead, ONE)
        v = rule.square_keep * read(square, at, count) + rule.square_gain * g * g
        write(square, at, v, count)
        if present & PEAK:
            prefetch(peak, ahead, ONE)
            v = maximum(v, read(peak, at, count))
            write(peak, at, v, count)
        step = step / (rule.root_scale * sqrt(v) + rule.eps)
    write(table, at, rule.keep * w - rule.rate * step, count)


_ASCEND = Kernel.of(ascend_part)
# The cache's key covers only this package, so the rule's layout goes into the source.
_UPDATE = Kernel(f"from {__name__} import update_part  # {RowRule._fields}\n", "update_part")
