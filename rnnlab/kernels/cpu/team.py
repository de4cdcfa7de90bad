"""A loop's product with its columns shared among threads, for few rows and a large weight.

Were the rows shared instead, every thread would read the whole weight at every step. Here each
reads its own part, which may even stay in its cache. The routine has the signature of
`panels.multiply`, with a `team` of words in place of the panels. Results are the same bits.
"""

import ctypes
from functools import cache
from typing import Any

import torch
from torch import Tensor

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.launch import OPENMP_TEAM, dtype_name
from rnnlab.kernels.cpu.panels import Routines

_ROUTINE = """
from numba import cfunc, types
from rnnlab.kernels.cpu.launch import call_routine, thread_number
from rnnlab.kernels.cpu.panels import panel_share
from rnnlab.kernels.cpu.vector import address_of, advance, pointer_to

values, size = types.CPointer(types.{dtype}), types.int64
options = dict(cache=True, error_model="numpy")
PARALLEL, NUMBER, COUNT, THREADS, WORK, MULTIPLY, TERMS, PANELS = range(8)
C, C_ROW, A, A_ROW, ROWS, DEPTH, COLUMNS, FLAGS = range(8, 16)


@cfunc(types.void(types.CPointer(size)), **options)
def work(team):
    c, a, depth = pointer_to(types.{dtype}, team[C]), team[A], team[DEPTH]
    part, parts = thread_number(team[NUMBER]), thread_number(team[COUNT])
    first, last, _ = panel_share(c, team[COLUMNS], part, parts)
    c = advance(c, first)
    b = advance(pointer_to(types.{dtype}, team[PANELS]), first * -(-depth // team[TERMS]))
    rows, columns, flags = team[ROWS], last - first, team[FLAGS]
    call_routine(team[MULTIPLY], c, team[C_ROW], a, team[A_ROW], 1, b, rows, depth, columns, flags)


@cfunc(types.void(size, size, size, size, size, values, *[size] * 4), **options)
def routine(c, c_row, a, a_row, a_column, words, rows, depth, columns, flags):
    team = pointer_to(types.int64, address_of(words))
    team[C], team[C_ROW], team[A], team[A_ROW] = c, c_row, a, a_row
    team[ROWS], team[DEPTH], team[COLUMNS], team[FLAGS] = rows, depth, columns, flags
    call_routine(team[PARALLEL], team[WORK], team, types.int32(team[THREADS]), types.int32(0))
"""


@cache
def _module(dtype: torch.dtype) -> Any:
    return load_module(_ROUTINE.format(dtype=dtype_name(dtype)))


@cache
def _openmp() -> list[Any]:
    library = ctypes.CDLL(torch._C.__file__)
    functions = OPENMP_TEAM, library.omp_get_thread_num, library.omp_get_num_threads
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


def team_routine(dtype: torch.dtype) -> int:
    return _module(dtype).routine.address


def describe_team(panels: Tensor, using: Routines, threads: int) -> Tensor:
    """What the routine takes for `panels`, which the caller must keep."""
    work = _module(panels.dtype).work.address
    words = *_openmp(), threads, work, using.multiply, using.terms, panels.data_ptr(), *[0] * 8
    return torch.tensor(words, device="cpu").view(panels.dtype)
