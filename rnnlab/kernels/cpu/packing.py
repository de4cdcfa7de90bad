"""Kernels that leave the padding out of a batch. `compiler.layout` describes the layout."""

import torch
from torch import Tensor

from rnnlab.kernels.cpu.launch import Kernel, threads_for
from rnnlab.kernels.cpu.vector import Pointer, advance


def place_steps(
    part: int,
    parts: int,
    mask: Pointer,
    lengths: Pointer,
    order: Pointer,
    firsts: Pointer,
    table: Pointer,
    places: Pointer,
    sources: Pointer,
    length: int,
    batch: int,
    groups: int,
    steps: int,
) -> None:
    """Fills `table`, each step's packed place (-1 for padding), and the step in each place.

    Group `g` has the rows `order[firsts[g] : firsts[g + 1]]`, the longest first.
    """
    start = 0
    for g in range(groups):
        entries = advance(table, 3 * steps * g)
        first, rows = firsts[g], firsts[g + 1] - firsts[g]
        for k in range(steps):
            while rows and lengths[order[first + rows - 1]] <= k:
                rows -= 1
            entries[3 * k], entries[3 * k + 1], entries[3 * k + 2] = first, start, rows
            start += rows
        for seat in range(firsts[g + 1] - first):
            taken = 0
            for at in range(order[first + seat], length * batch, batch):
                places[at] = -1
                if mask[at]:
                    places[at] = entries[3 * taken + 1] + seat
                    sources[places[at]] = at
                    taken += 1


def copy_rows(
    part: int, parts: int, target: Pointer, source: Pointer, index: Pointer, count: int, width: int
) -> None:
    for i in range(count * part // parts, count * (part + 1) // parts):
        row, origin = advance(target, i * width), advance(source, index[i] * width)
        if index[i] < 0:
            for j in range(width):
                row[j] = 0
        else:
            for j in range(width):
                row[j] = origin[j]


def gather_steps(sequence: Tensor, index: Tensor) -> Tensor:
    """`sequence.flatten(0, 1)[index]` in one pass, with zeros where `index` is -1."""
    result = torch.empty(*index.shape, *sequence.shape[2:], dtype=sequence.dtype, device="cpu")
    width = sequence.shape[2:].numel() * sequence.element_size()
    source = sequence.resolve_conj().resolve_neg().contiguous()
    threads = threads_for(4 * index.numel() * width, at_most=index.numel())
    _COPY_ROWS(_as_bytes(result), _as_bytes(source), index, index.numel(), width, threads=threads)
    return result


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


PLACE_STEPS = Kernel.of(place_steps)
_COPY_ROWS = Kernel.of(copy_rows)
