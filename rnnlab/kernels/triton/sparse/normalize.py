"""The running maxima and the scaling by them, one entry to a lane."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rnnlab.kernels.triton.sparse.tiles import (
    BLOCK,
    find_rows,
    flag,
    kernel,
    program_range,
    widened,
)


def track_maximum(running_max: Tensor, keys: Tensor, values: Tensor, key_offset: int) -> None:
    _track[(triton.cdiv(len(keys), BLOCK),)](
        running_max, keys, values, len(keys), key_offset, len(running_max), BLOCK
    )


def normalize(
    running_max: Tensor, shift: Tensor, keys: Tensor, values: Tensor, key_offset: int
) -> tuple[Tensor, Tensor] | None:
    scaled, slopes = torch.empty_like(values), torch.empty_like(values)
    refused = keys.new_zeros((), dtype=torch.int32)
    _normalize[(triton.cdiv(len(keys), BLOCK),)](
        scaled,
        slopes,
        refused,
        running_max,
        shift,
        keys,
        values,
        len(keys),
        key_offset,
        len(shift),
        BLOCK,
    )
    return None if refused else (scaled, slopes)


@kernel
def _track(running_max, keys, values, entries, key_offset, limit, BLOCK: tl.constexpr):
    entry = program_range(BLOCK)
    row, inside = find_rows(keys, entry, entry < entries, key_offset, limit)
    magnitude = tl.abs(tl.load(values + entry, inside, other=0))
    # Reading first spares a hot key nearly all of its atomics. Their order cannot change a maximum.
    larger = magnitude > tl.load(running_max + row, inside, other=0)
    finite = magnitude < float("inf")
    tl.atomic_max(running_max + row, magnitude, inside & larger & finite, sem="relaxed")


@kernel
def _normalize(
    scaled,
    slopes,
    refused,
    running_max,
    shift,
    keys,
    values,
    entries,
    key_offset,
    limit,
    BLOCK: tl.constexpr,
):
    entry = program_range(BLOCK)
    row, inside = find_rows(keys, entry, entry < entries, key_offset, limit)
    flag(refused, (entry < entries) & ~inside)
    value = tl.load(values + entry, inside, other=0)
    largest = tl.load(running_max + row, inside, other=0)
    unclamped = (tl.abs(value) <= largest) & (largest > 0)
    divisor = tl.where(unclamped, largest, 1)
    sign = tl.where(value > 0, 1, tl.where(value < 0, -1, value))
    unit = tl.where(unclamped, value / divisor, sign)
    tl.store(scaled + entry, unit + widened(tl.load(shift + row, inside, other=0)), inside)
    tl.store(slopes + entry, tl.where(unclamped, 1 / divisor, 0), inside)
