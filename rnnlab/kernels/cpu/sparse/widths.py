"""Compiles a kernel for one width of table, so that the sum of a whole row stays in registers."""

from collections.abc import Callable
from functools import cache

from rnnlab.kernels.cpu.launch import Kernel

# A power of two, as LLVM pads any other vector to one. Larger blocks measure slower.
BLOCK_BYTES = 256

_SOURCE = """
from {module} import {name}
from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.sparse.table import Columns

general, BLOCK = inlined({name}), Columns({block})


def special(*arguments):
    general(BLOCK, {block}, {width}, *arguments)
"""


@cache
def for_width(function: Callable[..., None], width: int, sum_bytes: int) -> Kernel:
    """The kernel `function(Columns(block), block, width, part, parts, ...)`.

    A row wider than `BLOCK_BYTES` is cut into such blocks. The last may start early, at
    `width - block`, and compute some columns again.
    """
    if width < 1:
        raise ValueError("A table must have at least one column")
    block = min(width, BLOCK_BYTES // sum_bytes)
    names = {"module": function.__module__, "name": function.__name__}
    return Kernel(_SOURCE.format(block=block, width=width, **names), "special")
