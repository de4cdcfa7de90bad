"""Sends compiled loops on the CPU the ways that only large calls take by themselves."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch

from rnnlab.compiler import layout
from rnnlab.compiler.blocks import cut, loop
from rnnlab.kernels.cpu import launch
from rnnlab.nn.repeats import Repeats

# What an earlier call has worked out would hide the settings.
_FORGETFUL = (
    (Repeats, "run", lambda *_: None),
    (Repeats, "remember", lambda *_: None),
    (loop.BlockedLoop, "_prepare", lambda *arguments: loop.Prepared(*arguments)),
)


@contextmanager
def _with(threads, *settings):
    before = torch.get_num_threads()
    with ExitStack() as stack:
        for owner, name, value in (*_FORGETFUL, *settings):
            stack.enter_context(patch.object(owner, name, value))
        stack.callback(torch.set_num_threads, before)
        torch.set_num_threads(threads)
        yield


def whole_products(threads=1):
    """Products stay hoisted."""
    outrun = loop.BlockedLoop, "is_outrun", lambda *_: True
    return _with(threads, outrun)


def small_blocks(threads=1, recompute=True):
    """Groups of two rows and blocks of two steps, of which the first half is computed twice."""
    least = 0 if recompute else 1 << 60
    return _with(
        threads,
        (layout, "MAX_ROWS", 2),
        (launch, "WORK_PER_THREAD", 1),
        (cut, "BLOCK_ROWS", 1),
        (cut, "SHARE_ROWS", 1),
        (cut, "IN_PLACE_ROWS", 0),
        (cut, "MIN_UNKEPT_STEPS", 2),
        (cut, "KEPT_SHARE", 0.5),
        (loop, "RECOMPUTE_BYTES", least),
        (loop, "RECOMPUTE_WEIGHTS", least),
    )
