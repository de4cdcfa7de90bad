"""The running maxima and the scaling by them. Threads split the entries."""

import math

import numpy as np
import torch
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel
from rnnlab.kernels.cpu.sparse.batch import accepts, keys_fit, reject, threads_for_entries
from rnnlab.kernels.cpu.sparse.table import ONE, raise_to, read, stored
from rnnlab.kernels.cpu.vector import Pointer, first_lane


def track_maximum(running_max: Tensor, keys: Tensor, values: Tensor, key_offset: int) -> None:
    threads = threads_for_entries(len(keys), 1)
    _TRACK(running_max, keys, values, len(keys), key_offset, threads=threads)


def normalize(
    running_max: Tensor, shift: Tensor, keys: Tensor, values: Tensor, key_offset: int
) -> tuple[Tensor, Tensor] | None:
    scaled, slopes = torch.empty_like(values), torch.empty_like(values)
    tensors = scaled, slopes, running_max, stored(shift), keys, values
    threads = threads_for_entries(len(keys), 1)
    sound = accepts(_NORMALIZE, *tensors, len(keys), key_offset, len(shift), threads=threads)
    return (scaled, slopes) if sound else None


def track_part(
    part: int,
    parts: int,
    running_max: Pointer,
    keys: Pointer,
    values: Pointer,
    entries: int,
    key_offset: int,
) -> None:
    for entry in range(entries * part // parts, entries * (part + 1) // parts):
        row, magnitude = keys[entry] + key_offset, abs(values[entry])
        if running_max[row] < magnitude < math.inf:
            raise_to(running_max, row, magnitude)


def normalize_part(
    part: int,
    parts: int,
    verdict: int,
    scaled: Pointer,
    slopes: Pointer,
    running_max: Pointer,
    shift: Pointer,
    keys: Pointer,
    values: Pointer,
    entries: int,
    key_offset: int,
    limit: int,
) -> None:
    start, stop = entries * part // parts, entries * (part + 1) // parts
    if not keys_fit(keys, start, stop, key_offset, limit):
        reject(verdict)
        return
    for entry in range(start, stop):
        row, value = keys[entry] + key_offset, values[entry]
        largest = running_max[row]
        inside = abs(value) <= largest and largest > 0
        unit = value / largest if inside else np.sign(value)
        scaled[entry] = unit + first_lane(read(shift, row, ONE))
        slopes[entry] = 1 / largest if inside else 0


_TRACK = Kernel.of(track_part)
_NORMALIZE = Kernel.of(normalize_part)
