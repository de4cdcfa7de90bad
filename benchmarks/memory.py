"""The memory that a call's tensors take, and that of the whole process."""

import math
import os
import re
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop


def peak_bytes(call: Callable[[], object], device: str = "cpu") -> int:
    """The most at one time, beyond what earlier calls have allocated or kept."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    return max(accumulate(_changes(call)))


def allocated_bytes(call: Callable[[], object]) -> int:
    """Of all the tensors that a call allocates on the CPU or a GPU."""
    return sum(max(change, 0) for change in _changes(call))


def _changes(call: Callable[[], object]) -> list[int]:
    with (
        patch("rnnlab.kernels.memory.REUSED_BYTES", math.inf),  # The profiler would miss those.
        profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler,
    ):
        call()
    events = (e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]")
    return [event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]


def process_peak_mib() -> float:
    """On Linux. `getrusage` would start from the peak of the process that started this one."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
