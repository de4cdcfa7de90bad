"""The form of the scripts that `script` runs and `compiler.blocks` writes.

An instruction is an `Action`, three places and five numbers. A place is three words: an `Area`, or
`len(Area)` plus the number of one of the call's tensors; the widths of the buffers before it in
that area; and an offset. A block's record is what its backward pass needs of its forward pass.

A tensor is one buffer, so its second word is zero, unless the shares sum into it. Then the first
share works in the tensor, and each other in its own area, at that word less one.
"""

from enum import IntEnum

INSTRUCTION_WORDS = 15


class Section(IntEnum):
    """When instructions run. A script opens with the place where each section starts."""

    PREPARE = 0  # By all threads, before any goes on.
    START = 1  # Once for each share.
    OPEN = 2  # Before each group.
    UNKEPT = 3  # Before each block whose record is not kept.
    BLOCK = 4
    CLOSE = 5  # After each group.
    FINISH = 6  # By all threads, once all are done.


class Area(IntEnum):
    COMMON = 0  # All shares read it.
    SHARE = 1
    GROUP = 2  # Has a row for each row of the group.
    BLOCK = 3  # Has a row for each step of each of those.
    RECORD = 4  # As a block, but may be kept for the backward pass.
    SNAPSHOT = 5  # As a group, but kept for each block whose record is not.


class Action(IntEnum):
    """The places are called `to`, `a` and `b`. A tensor at address zero is zeros, or unwanted."""

    TAKE_ROWS = 0  # width: the group's rows of the tensor `a`.
    GIVE_ROWS = 1  # width: a row comes from `b` if it took an odd number of steps.
    TAKE_STEPS = 2  # width, whether `b` holds a key for each step: then it is that row of `a`.
    GIVE_STEPS = 3  # width, whether `b` holds keys: then a step is added to that row of `to`.
    COPY_ROWS = 4  # width
    ADD_ROWS = 5  # width: their sum is added to one vector.
    CLEAR = 6  # count, whether that is for each row
    ADD_SHARES = 7  # count: `to` gains the `a` of every share but the first.
    PACK = 8  # a_row, a_column, depth, columns
    MULTIPLY = 9  # to_row, a_row, depth, columns, flags: by the panels `b`.
    ACCUMULATE = 10  # to_row, a_row, b_row, rows, columns: adds `a.T @ b`, by way of spare panels.
    ARGUMENT = 11  # position: `to` becomes an argument of the loop's kernel.
    RUN = 12  # the kernel's address


class Size(IntEnum):
    """The words that describe a call. The addresses of its tensors follow."""

    FILL, MULTIPLY, REVERSE = 0, 1, 2
    TABLE, SOURCES, ORDER = 3, 4, 5  # Addresses: see `compiler.layout`. The last two may be zero.
    STEPS, BATCH, GROUPS, GROUP_ROWS, BLOCK_STEPS, BLOCK_ROWS, UNKEPT = 6, 7, 8, 9, 10, 11, 12
    SNAPSHOT_WIDTH, RECORD_WIDTH = 13, 14
    # Where these start within a share's memory; then the distance from one share to the next.
    AT_GROUP, AT_BLOCK, AT_RECORD, AT_PANELS, AT_WORDS, SHARE = 15, 16, 17, 18, 19, 20
    COMMON = 21  # Where the first share starts.
    KEPT = 22  # The address of the snapshots, which the records follow.
