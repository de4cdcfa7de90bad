"""The routines of `panels` with each large product shared among threads, for a loop of few rows.

Were the rows of such a batch shared instead, every thread would read the whole weight at every
step, or have no row at all. Here each reads its own columns, which may even stay in its cache.
"""

from array import array
from functools import cache
from typing import Any

import torch
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.handover import SEATS
from rnnlab.kernels.cpu.launch import dtype_name, openmp_address, threads_for
from rnnlab.kernels.cpu.panels import Routines

# Reading a weight, and packing it, take as long as multiplying this many rows by it.
READING_ROWS, PACKING_ROWS = 8, 16
# A waiting helper pays from half a microsecond of reading: a quarter of what pays for a thread.
# More rows gain no sooner, since their results have to cross between the cores.
HELPED_ROWS = 4 * READING_ROWS

# Cached code can hold no address, so it finds those in the words that a symbol names.
_ROUTINES = """
from numba import cfunc, types
from rnnlab.kernels.cpu.handover import MAX_PARTS, hand_over
from rnnlab.kernels.cpu.launch import WORK_PER_THREAD, call_routine, helper, thread_number
from rnnlab.kernels.cpu.panels import panel_share
from rnnlab.kernels.cpu.team import HELPED_ROWS, PACKING_ROWS, on_stack, words_named
from rnnlab.kernels.cpu.vector import address_of, advance, pointer_to

values, size = types.CPointer(types.{dtype}), types.int64
options, team = dict(cache=True, error_model="numpy"), words_named("{symbol}")
SEATS, COUNT, MOST, FILL, MULTIPLY, TERMS, FILL_PART, MULTIPLY_PART = range(8)


@helper
def share(routine, job, work, weights):
    # The parts are the same with helpers and without, and so the sums are.
    present = thread_number(team()[COUNT])
    most = min(max(present, thread_number(team()[MOST])), MAX_PARTS)
    parts = max(1, min(most, work // WORK_PER_THREAD))
    seats = pointer_to(types.int64, team()[SEATS])
    hand_over(seats, present, routine, address_of(job), parts, weights)


@cfunc(types.void(types.CPointer(size), size, size), **options)
def fill_part(job, part, parts):
    call_routine(team()[FILL], job[0], job[1], job[2], job[3], job[4], job[5], part, parts)


@cfunc(types.void(*[size] * 8), **options)
def fill(panels, b, b_row, b_column, depth, columns, part, parts):
    job = on_stack((panels, b, b_row, b_column, depth, columns))
    work = PACKING_ROWS * -(-depth // team()[TERMS]) * columns
    share(team()[FILL_PART], job, work, depth * columns)


@cfunc(types.void(types.CPointer(size), size, size), **options)
def multiply_part(job, part, parts):
    c, c_row = pointer_to(types.{dtype}, job[0]), job[1]
    a, a_row = pointer_to(types.{dtype}, job[2]), job[3]
    b, rows, depth, columns = pointer_to(types.{dtype}, job[5]), job[6], job[7], job[8]
    if rows > columns:
        first, last = rows * part // parts, rows * (part + 1) // parts
        c, a, rows = advance(c, first * c_row), advance(a, first * a_row), last - first
    else:
        first, last, _ = panel_share(c, columns, part, parts)
        c, b = advance(c, first), advance(b, first * -(-depth // team()[TERMS]))
        columns = last - first
    if rows > 0 and columns > 0:
        call_routine(team()[MULTIPLY], c, c_row, a, a_row, job[4], b, rows, depth, columns, job[9])


@cfunc(types.void(*[size] * 10), **options)
def multiply(c, c_row, a, a_row, a_column, b, rows, depth, columns, flags):
    work = max(rows, HELPED_ROWS) * depth * columns
    if work < 2 * WORK_PER_THREAD:
        call_routine(team()[MULTIPLY], c, c_row, a, a_row, a_column, b, rows, depth, columns, flags)
    else:
        job = on_stack((c, c_row, a, a_row, a_column, b, rows, depth, columns, flags))
        is_gradient = a_row == 1  # Then the result has the weight's shape.
        share(team()[MULTIPLY_PART], job, work, (rows if is_gradient else depth) * columns)
"""

_kept_words: dict[str, Any] = {}


def needs_helpers(weights: int) -> bool:
    """For a loop whose largest matrix has this size. With less, even a block gains nothing."""
    return threads_for(HELPED_ROWS * weights, at_most=2) > 1


@cache
def on_team(using: Routines, dtype: torch.dtype) -> Routines:
    """For a kernel that is given to `run_with_helpers`, and so fills all parts at once."""
    name = dtype_name(dtype)
    addresses = map(openmp_address, ("omp_get_num_threads", "omp_get_max_threads"))
    symbol = f"rnnlab_team_{name}_{using.terms}"
    words = _kept_words.setdefault(symbol, array("q", [SEATS, *addresses, *using, 0, 0]))
    binding.add_symbol(symbol, words.buffer_info()[0])
    module = load_module(_ROUTINES.format(dtype=name, symbol=symbol))
    words[-2], words[-1] = module.fill_part.address, module.multiply_part.address
    return Routines(module.fill.address, module.multiply.address, using.terms)


def words_named(symbol: str) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        known = builder.module.globals.get(symbol)
        return known or ir.GlobalVariable(builder.module, ir.IntType(64), symbol)

    return intrinsic(lambda typing: (types.CPointer(types.int64)(), generate))


@intrinsic
def on_stack(typing: Any, words: Any) -> Any:
    """A pointer to a tuple's words, which lasts as long as the caller."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        memory = cgutils.alloca_once_value(builder, args[0])
        return builder.bitcast(memory, ir.IntType(64).as_pointer())

    return types.CPointer(types.int64)(words), generate
