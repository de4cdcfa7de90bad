"""Lets a kernel that runs on one thread hand parts of its work to PyTorch's other threads.

Starting a team takes about as long as one step's product, so the team starts once for the whole
call. Each helper then watches a seat of its own, on which the leading thread posts parts.
"""

import platform
from array import array
from threading import Lock
from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from rnnlab.kernels.cpu.lanes import INT32, INT64, call
from rnnlab.kernels.cpu.launch import Kernel, Launch, call_routine, helper
from rnnlab.kernels.cpu.vector import Pointer, advance

MAX_PARTS = 64
# Processors fetch cache lines in pairs, and no two seats may share one.
_SEAT_WORDS = 32
_STATE, _ROUTINE, _JOB, _PARTS = range(4)
_IDLE, _POSTED, _TAKEN, _DISMISSED = range(4)
# A longer wait suggests that the other thread has no core, and may need this one.
_PATIENCE = 1000

_seats = array("q", [0] * _SEAT_WORDS * MAX_PARTS)
_seats_in_use = Lock()
SEATS = _seats.buffer_info()[0]


def run_with_helpers(launch: Launch, parts: int = 1) -> None:
    """Runs all `parts` on one thread. While another call has the seats, this one gets no help."""
    if not _seats_in_use.acquire(blocking=False):
        return launch(1, parts)
    try:
        words = 0, 0, SEATS, *launch.as_call(parts)
        Launch(_ATTEND.entry(_KINDS), words)(min(torch.get_num_threads(), MAX_PARTS))
    finally:
        _seats_in_use.release()


@helper
def hand_over(seats: Pointer, team: int, routine: int, job: int, parts: int) -> None:
    """Runs `routine(job, part, parts)` for each part, with a `team` of this many threads.

    A part that its helper has not begun is taken back, so that a busy machine stalls nothing.
    """
    for part in range(1, min(team, parts)):
        seat = advance(seats, part * _SEAT_WORDS)
        seat[_ROUTINE], seat[_JOB], seat[_PARTS] = routine, job, parts
        _publish(seat, _POSTED)
    for part in range(parts):
        seat = advance(seats, part * _SEAT_WORDS)
        if not 0 < part < team or _claim(seat, _IDLE):
            call_routine(routine, job, part, parts)
    for part in range(1, min(team, parts)):
        _wait_while(advance(seats, part * _SEAT_WORDS), _TAKEN)


def attend(part: int, parts: int, seats: Pointer, entry: int, words: int) -> None:
    if part == 0:
        call_routine(entry, words)
        for other in range(1, parts):
            _publish(advance(seats, other * _SEAT_WORDS), _DISMISSED)
        return
    seat = advance(seats, part * _SEAT_WORDS)
    while _wait_while(seat, _IDLE) != _DISMISSED:
        if _claim(seat, _TAKEN):
            call_routine(seat[_ROUTINE], seat[_JOB], part, seat[_PARTS])
            _publish(seat, _IDLE)
    seat[_STATE] = _IDLE


_ATTEND, _KINDS = Kernel.of(attend), (torch.int64, None, None)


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
def _pause(typing: Any, for_long: Any) -> Any:
    """Leaves the core to its other hardware thread or, `for_long`, to another process."""

    def generate(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        if platform.machine() == "x86_64":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())
        with builder.if_then(args[0], likely=False):
            call(builder, "sched_yield", INT32)
        return context.get_dummy_value()

    return types.void(types.boolean), generate
