"""The cross-entropy of logits, and its gradient in their place, in one visit to each row."""

from math import inf, log

from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, threads_for
from rnnlab.kernels.cpu.maths import exp, max_of_lanes, maximum, sum_of_lanes
from rnnlab.kernels.cpu.vector import (
    Pointer,
    advance,
    first_lane,
    keep_first,
    lane_count,
    load_first,
    store_first,
)


def cross_entropy_(logits: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """The loss of each row of `logits + bias`; `logits` becomes the gradient of that loss.

    A row whose target is negative has neither. No target may reach the number of classes.
    """
    losses = logits.new_empty(len(logits))
    threads = threads_for(16 * logits.numel(), at_most=len(logits))
    arguments = logits, bias.contiguous(), targets.contiguous(), losses
    _CROSS_ENTROPY(*arguments, *logits.shape, threads=threads)
    return losses


def cross_entropy_part(
    part: int,
    parts: int,
    logits: Pointer,
    bias: Pointer,
    targets: Pointer,
    losses: Pointer,
    rows: int,
    classes: int,
) -> None:
    lanes, zero = lane_count(logits), load_first(bias, 0, 0)
    for i in range(rows * part // parts, rows * (part + 1) // parts):
        row, target, largest, total = advance(logits, i * classes), targets[i], zero - inf, zero
        chosen = row[max(target, 0)] + bias[max(target, 0)]
        for j in range(0, classes, lanes):
            values = load_first(row, j, classes - j) + load_first(bias, j, classes - j)
            store_first(row, j, values, classes - j)
            largest = maximum(largest, keep_first(values, classes - j, largest))
        largest = max_of_lanes(largest)
        for j in range(0, classes, lanes):
            values = keep_first(exp(load_first(row, j, classes - j) - largest), classes - j, zero)
            store_first(row, j, values, classes - j)
            total = total + values
        total = sum_of_lanes(total)
        scale = (1.0 if target >= 0 else 0.0) / total
        for j in range(0, classes, lanes):
            store_first(row, j, load_first(row, j, classes - j) * scale, classes - j)
        losses[i] = 0
        if target >= 0:
            losses[i] = log(first_lane(total)) + (first_lane(largest) - chosen)
            row[target] -= 1


_CROSS_ENTROPY = Kernel.of(cross_entropy_part)
