"""Lets a kernel that runs on one thread hand parts of its work to PyTorch's other threads.

Starting a team takes about as long as one step's product, so the team starts once for the whole
call. Each helper then watches a seat of its own, on which the leading thread posts parts.
"""

import platform
from array import array
from functools import cache
from threading import Lock
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.lanes import INT32, INT64, call
from rnnlab.kernels.cpu.launch import (
    Entry,
    Launch,
    call_routine,
    helper,
    openmp_address,
    thread_number,
)
from rnnlab.kernels.cpu.vector import Pointer, advance, pointer_like

MAX_PARTS = 64
# Processors fetch cache lines in pairs, and no two seats may share one.
_SEAT_WORDS = 32
_STATE, _ROUTINE, _JOB, _PART, _PARTS = range(5)
# The words of the team's own launch. The first two, as in any launch, count its parts.
_THREAD_NUMBER, _TEAM_SIZE, _SEATS, _LEAD_ROUTINE, _LEAD_JOB = range(2, 7)
_IDLE, _POSTED, _TAKEN, _DISMISSED = range(4)
# A longer wait suggests that the other thread has no core, and may need this one.
_PATIENCE = 1000
# A trip between two cores of one Zen 5 takes 55 or 200 nanoseconds, by where they lie. A helper
# pays from this many weights for each nanosecond. The leader's own seat holds the recent mean.
_WEIGHTS_PER_NANOSECOND = 375
_TRIP, _TIMED = range(2)
# In nanoseconds. A longer trip was interrupted; and threads move, so an old one is timed again.
_LONGEST_TRIP, _TRIP_HOLDS = 400, 1_000_000

_ENTRY = """
from numba import cfunc
from rnnlab.kernels.cpu.handover import attend


@cfunc("void(CPointer(int64))", cache=True, error_model="numpy")
def entry(words):
    attend(words)
"""

_seats = array("q", [0] * _SEAT_WORDS * MAX_PARTS)
_seats_in_use = Lock()
SEATS = _seats.buffer_info()[0]


def run_with_helpers(launch: Launch, parts: int = 1) -> None:
    """Runs all `parts` on one thread. While another call has the seats, this one gets no help."""
    if not _seats_in_use.acquire(blocking=False):
        return launch(1, parts)
    try:
        entry, words = _attending()
        Launch(entry, (*words, *launch.as_call(parts)))(torch.get_num_threads())
    finally:
        _seats_in_use.release()


@cache
def _attending() -> tuple[Any, tuple[int, ...]]:
    openmp = map(openmp_address, ("omp_get_thread_num", "omp_get_num_threads"))
    return Entry(load_module(_ENTRY).entry.address), (0, 0, *openmp, SEATS)


@helper
def hand_over(seats: Pointer, team: int, routine: int, job: int, parts: int, weights: int) -> None:
    """Runs `routine(job, part, parts)` for each part, with a `team` of this many threads.

    The size of the job's matrix of `weights` decides whether distant helpers are worth asking.
    A part that its helper has not begun is taken back, so a busy machine does not stall each step.
    """
    team = min(team, parts)
    if team > 1 and weights < seats[_TRIP] * _WEIGHTS_PER_NANOSECOND:
        team = 1 if 0 <= _nanoseconds() - seats[_TIMED] < _TRIP_HOLDS else team
    for number in range(1, team):
        seat = advance(seats, number * _SEAT_WORDS)
        seat[_ROUTINE], seat[_JOB], seat[_PART], seat[_PARTS] = routine, job, number - 1, parts
        _publish(seat, _POSTED)
    for part in range(team - 1, parts):  # The last part is the largest, and helpers start late.
        call_routine(routine, job, part, parts)
    for number in range(1, team):
        start = _nanoseconds()
        if _claim(advance(seats, number * _SEAT_WORDS), _IDLE):
            call_routine(routine, job, number - 1, parts)
        else:  # The claim had to fetch the seat from its helper's core.
            seats[_TIMED] = _nanoseconds()
            trip = max(0, min(seats[_TIMED] - start, _LONGEST_TRIP))
            seats[_TRIP] = (3 * seats[_TRIP] + trip) // 4
    for number in range(1, team):
        _wait_while(advance(seats, number * _SEAT_WORDS), _TAKEN)


@helper
def attend(words: Pointer) -> None:
    """The calling thread leads, since the others may have other floating-point modes."""
    number = thread_number(words[_THREAD_NUMBER])
    team = min(thread_number(words[_TEAM_SIZE]), MAX_PARTS)
    seats = pointer_like(words, words[_SEATS])
    if number == 0:
        call_routine(words[_LEAD_ROUTINE], words[_LEAD_JOB])
        for other in range(1, team):
            _publish(advance(seats, other * _SEAT_WORDS), _DISMISSED)
    elif number < team:
        seat = advance(seats, number * _SEAT_WORDS)
        while _wait_while(seat, _IDLE) != _DISMISSED:
            if _claim(seat, _TAKEN):
                call_routine(seat[_ROUTINE], seat[_JOB], seat[_PART], seat[_PARTS])
                _publish(seat, _IDLE)
        seat[_STATE] = _IDLE


@helper
def _wait_while(seat: Pointer, state: int) -> int:
    now, turns = _read(seat), 0
    while now == state:
        _pause(turns > _PATIENCE)
        now, turns = _read(seat), turns + 1
    return now


@intrinsic
def _read(typing: Any, seat: Any) -> Any:
    return types.int64(seat), lambda _, builder, sig, args: builder.load_atomic(*args, "acquire", 8)


@intrinsic
def _publish(typing: Any, seat: Any, state: Any) -> Any:
    """Whoever reads the state also sees all that this thread wrote before it."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        builder.store_atomic(args[1], args[0], "release", 8)
        return context.get_dummy_value()

    return types.void(seat, types.int64), generate


@intrinsic
def _claim(typing: Any, seat: Any, state: Any) -> Any:
    """Whether this thread was the one to change a posted seat, to `state`."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        outcome = builder.cmpxchg(args[0], INT64(_POSTED), args[1], "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(seat, types.int64), generate


@intrinsic
def _nanoseconds(typing: Any) -> Any:
    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        time = cgutils.alloca_once(builder, ir.ArrayType(INT64, 2))
        call(builder, "timespec_get", INT32, time, INT32(1))  # C's TIME_UTC
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(time))
        return builder.add(builder.mul(seconds, INT64(10**9)), rest)

    return types.int64(), generate


@intrinsic
def _pause(typing: Any, for_long: Any) -> Any:
    """Leaves the core to its other hardware thread or, `for_long`, to another process."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if platform.machine() == "x86_64":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        with builder.if_then(args[0], likely=False):
            call(builder, "sched_yield", INT32)
        return context.get_dummy_value()

    return types.void(types.boolean), generate
