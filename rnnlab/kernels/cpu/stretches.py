"""What kernels do to a stretch of `count` values."""

from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.vector import Pointer, lane_count, load_first, store_first


@helper
def copy(to: Pointer, source: Pointer, count: int) -> None:
    for j in range(0, count, lane_count(to)):
        store_first(to, j, load_first(source, j, count - j), count - j)


@helper
def add(to: Pointer, source: Pointer, count: int) -> None:
    for j in range(0, count, lane_count(to)):
        total = load_first(to, j, count - j) + load_first(source, j, count - j)
        store_first(to, j, total, count - j)


@helper
def clear(to: Pointer, count: int) -> None:
    for j in range(count):
        to[j] = 0
