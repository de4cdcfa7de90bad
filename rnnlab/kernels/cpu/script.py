"""Runs a loop over blocks of steps, with the products that feed it and those of its gradients.

A thread takes a share of the batch, one group of rows at a time. For each block of steps it copies
the inputs to memory of its own, multiplies, runs the loop's kernel and copies the results out. What
passes between these stays in its cache, and the whole pass costs Python one call.
"""

from enum import IntEnum
from types import ModuleType
from typing import Any

from numba import types

from rnnlab.kernels.cpu import instructions
from rnnlab.kernels.cpu.instructions import INSTRUCTION_WORDS
from rnnlab.kernels.cpu.launch import Kernel, call_routine, helper
from rnnlab.kernels.cpu.panels import ADD
from rnnlab.kernels.cpu.stretches import add, clear, copy
from rnnlab.kernels.cpu.vector import (
    Pointer,
    address_of,
    advance,
    pointer_like,
    pointer_to,
)


def _as_constants(names: type[IntEnum]) -> Any:
    """Numba indexes with no member of an enum, but takes a module's attributes as constants."""
    module = ModuleType(names.__name__)
    vars(module).update({member.name: member.value for member in names})
    return module


Action, Area, Section, Size = map(
    _as_constants, (instructions.Action, instructions.Area, instructions.Section, instructions.Size)
)
_AREAS, _SIZES = len(instructions.Area), len(instructions.Size)
# A share's words: each area's address and rows, its number, the block at hand, its table, and then
# the arguments of the loop's kernel.
_PART, _FIRST, _ROWS, _STEPS, _ENTRIES, _FILLED = range(2 * _AREAS, 2 * _AREAS + 6)
FIXED_WORDS = _TABLE = _FILLED + 1


@helper
def _place(like: Pointer, call: Pointer, words: Pointer, place: Pointer) -> Pointer:
    if place[0] < _AREAS:
        start = place[1] * words[_AREAS + place[0]]
        return advance(pointer_like(like, words[place[0]]), start + place[2])
    if place[1] and words[_PART]:
        return advance(pointer_like(like, words[Area.SHARE]), place[1] - 1 + place[2])
    return advance(pointer_like(like, call[_SIZES + place[0] - _AREAS]), place[2])


@helper
def _move_rows(
    to: Pointer, a: Pointer, b: Pointer, width: int, take: bool, call: Pointer, words: Pointer
) -> None:
    order, entries = pointer_like(call, call[Size.ORDER]), pointer_like(call, words[_ENTRIES])
    length = call[Size.STEPS]
    for seat in range(words[_ROWS]):
        row = order[words[_FIRST] + seat] if call[Size.ORDER] else words[_FIRST] + seat
        if take:
            copy(advance(to, seat * width), advance(a, row * width), width)
        else:
            while length and entries[3 * length - 1] <= seat:
                length -= 1
            copy(advance(to, row * width), advance(b if length % 2 else a, seat * width), width)


@helper
def _move_steps(
    own: Pointer, tensor: Pointer, keys: int, width: int, take: bool, call: Pointer, words: Pointer
) -> None:
    sources, entries = pointer_like(call, call[Size.SOURCES]), pointer_like(call, words[_ENTRIES])
    for t in range(words[_STEPS]):
        start, rows = entries[3 * t + 1], entries[3 * t + 2]
        runs, count = (rows, width) if call[Size.SOURCES] or keys else (1, rows * width)
        for i in range(start, start + runs):
            row = sources[i] if call[Size.SOURCES] else i
            there = advance(tensor, (pointer_like(call, keys)[row] if keys else row) * width)
            if keys and not take:
                add(there, own, count)
            else:
                copy(own if take else there, there if take else own, count)
            own = advance(own, count)


@helper
def _execute(
    section: int,
    part: int,
    parts: int,
    memory: Pointer,
    script: Pointer,
    call: Pointer,
    words: Pointer,
) -> None:
    fill, multiply, filled = call[Size.FILL], call[Size.MULTIPLY], words[_FILLED]
    arguments = advance(words, _TABLE + 3 * (call[Size.BLOCK_STEPS] + 1))
    for at in range(script[section], script[section + 1], INSTRUCTION_WORDS):
        action, n = script[at], advance(script, at + 10)
        to = _place(memory, call, words, advance(script, at + 1))
        a = _place(memory, call, words, advance(script, at + 4))
        b = _place(memory, call, words, advance(script, at + 7))
        if action == Action.ARGUMENT:
            arguments[n[0]] = address_of(to)
        elif not address_of(to):
            continue
        elif action == Action.RUN:
            # An even number of steps leaves each pair of state buffers as it found them.
            arguments[0], arguments[1], arguments[2] = 0, 1, words[_STEPS] + words[_STEPS] % 2
            arguments[3], arguments[4] = multiply, address_of(advance(words, _TABLE))
            call_routine(n[0], arguments)
        elif action == Action.MULTIPLY:
            call_routine(multiply, to, n[0], a, n[1], 1, b, filled, n[2], n[3], n[4])
        elif action == Action.ACCUMULATE:
            spare = advance(pointer_like(memory, words[Area.SHARE]), call[Size.AT_PANELS])
            call_routine(fill, spare, b, n[2], 1, filled, n[4], 0, 1)
            call_routine(multiply, to, n[0], a, 1, n[1], spare, n[3], filled, n[4], ADD)
        elif action == Action.PACK:
            call_routine(fill, to, a, n[0], n[1], n[2], n[3], part, parts)
        elif action == Action.CLEAR:
            clear(to, n[0] * words[_ROWS] if n[1] else n[0])
        elif action == Action.ADD_SHARES:
            first, last = n[0] * part // parts, n[0] * (part + 1) // parts
            a = advance(a, first - part * call[Size.SHARE])
            for share in range(1, parts):
                add(advance(to, first), advance(a, share * call[Size.SHARE]), last - first)
        elif action == Action.ADD_ROWS:
            for row in range(words[_ROWS]):
                add(to, advance(a, row * n[0]), n[0])
        elif not address_of(a):
            clear(to, n[0] * (filled if action == Action.TAKE_STEPS else words[_ROWS]))
        elif action == Action.COPY_ROWS:
            copy(to, a, n[0] * words[_ROWS])
        elif action <= Action.GIVE_ROWS:
            _move_rows(to, a, b, n[0], action == Action.TAKE_ROWS, call, words)
        else:
            take, keys = action == Action.TAKE_STEPS, address_of(b) if n[1] else 0
            _move_steps(to if take else a, a if take else to, keys, n[0], take, call, words)


@helper
def _enter_block(group: int, block: int, own: Pointer, call: Pointer, words: Pointer) -> None:
    """Lays the block's steps side by side, and finds its record and its snapshot."""
    start, unkept = block * call[Size.BLOCK_STEPS], call[Size.UNKEPT]
    steps = min(call[Size.BLOCK_STEPS], call[Size.STEPS] - start)
    entries = advance(pointer_like(call, call[Size.TABLE]), 3 * (group * call[Size.STEPS] + start))
    table, filled = advance(words, _TABLE), 0
    for t in range(steps + 1):
        rows = entries[3 * t + 2] if t < steps else 0
        table[3 * t], table[3 * t + 1], table[3 * t + 2] = 0, filled, rows
        filled += rows
    words[_STEPS], words[_ENTRIES], words[_FILLED] = steps, address_of(entries), filled

    kept, groups = pointer_like(own, call[Size.KEPT]), call[Size.GROUPS]
    snapshot = call[Size.GROUP_ROWS] * call[Size.SNAPSHOT_WIDTH]
    record = call[Size.BLOCK_ROWS] * call[Size.RECORD_WIDTH]
    words[Area.SNAPSHOT] = address_of(advance(kept, (block * groups + group) * snapshot))
    kept = advance(kept, unkept * groups * snapshot + ((block - unkept) * groups + group) * record)
    words[Area.RECORD] = address_of(advance(own, call[Size.AT_RECORD]) if block < unkept else kept)


def run_script(
    part: int, parts: int, first: int, last: int, memory: Pointer, script: Pointer, sizes: int
) -> None:
    """One share of the sections from `first` to `last`."""
    call = pointer_to(types.int64, sizes)
    own = advance(memory, call[Size.COMMON] + part * call[Size.SHARE])
    words = pointer_to(types.int64, address_of(advance(own, call[Size.AT_WORDS])))
    words[Area.COMMON], words[Area.SHARE], words[_PART] = address_of(memory), address_of(own), part
    words[Area.GROUP] = address_of(advance(own, call[Size.AT_GROUP]))
    words[Area.BLOCK] = address_of(advance(own, call[Size.AT_BLOCK]))
    rows = advance(words, _AREAS)
    rows[Area.COMMON] = rows[Area.SHARE] = 1
    rows[Area.GROUP] = rows[Area.SNAPSHOT] = call[Size.GROUP_ROWS]
    rows[Area.BLOCK] = rows[Area.RECORD] = call[Size.BLOCK_ROWS]

    for section in range(first, min(last, Section.START) + 1):
        _execute(section, part, parts, memory, script, call, words)
    table, steps, groups = pointer_like(call, call[Size.TABLE]), call[Size.STEPS], call[Size.GROUPS]
    blocks = -(-steps // call[Size.BLOCK_STEPS])
    mine = groups if first <= Section.BLOCK <= last else 0
    for group in range(mine * part // parts, mine * (part + 1) // parts):
        entries = advance(table, 3 * steps * group)
        end = entries[3 * steps] if group + 1 < groups else call[Size.BATCH]
        words[_FIRST], words[_ROWS] = entries[0], end - entries[0]
        # The casts keep Numba from compiling `_execute` once more for each constant.
        _execute(types.int64(Section.OPEN), part, parts, memory, script, call, words)
        for i in range(blocks):
            block = blocks - 1 - i if call[Size.REVERSE] else i
            _enter_block(group, block, own, call, words)
            start = Section.UNKEPT if block < call[Size.UNKEPT] else Section.BLOCK
            for section in range(start, Section.CLOSE if words[_FILLED] else start):
                _execute(section, part, parts, memory, script, call, words)
        words[_ENTRIES] = address_of(entries)
        _execute(types.int64(Section.CLOSE), part, parts, memory, script, call, words)
    for section in range(Section.FINISH, last + 1):
        _execute(section, part, parts, memory, script, call, words)


RUN_SCRIPT = Kernel.of(run_script)
