"""Where a loop runs, in what precision, and the ways of running that are open to it there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from rnnlab.compiler.errors import CompileError

KERNEL_WAYS = ("scan", "persistent", "stepwise")
"""In the order in which they are tried."""
GPU_WAYS = (*KERNEL_WAYS, "cudnn")
PROVEN_WAYS: tuple[str, ...] = ()
"""What `auto` may choose. A way is added once `benchmarks/gpu.py` has passed with it on a card."""

# Tests add devices whose tensors Triton's interpreter, or a stand-in for the driver, can take.
TRITON_DEVICES = {"cuda"}


class Target(NamedTuple):
    device: torch.device
    narrow: torch.dtype | None = None
    """Autocast's dtype, which products take. States and sums stay in float32."""
    ways: tuple[str, ...] | None = None
    """None on the CPU."""

    @property
    def is_gpu(self) -> bool:
        return self.ways is not None


def target_for(x: Tensor, proven_only: bool) -> Target:
    """Raises `CompileError` if nothing but the plain loop can run on the device of `x`."""
    kind = "cpu" if x.is_cpu else x.device.type
    narrow = autocast_dtype(kind)
    if kind in TRITON_DEVICES:
        return Target(x.device, narrow, _open_ways(proven_only))
    if kind != "cpu":
        raise CompileError(f"generated code runs on the CPU and on CUDA, not on {kind}")
    return Target(x.device, narrow)


def _open_ways(proven_only: bool) -> tuple[str, ...]:
    named = os.environ.get("RNNLAB_GPU_WAYS", "").replace(",", " ").split()
    for name in set(named) - {"all", *GPU_WAYS}:
        raise ValueError(f"RNNLAB_GPU_WAYS: {name!r} is none of all, {', '.join(GPU_WAYS)}")
    default = PROVEN_WAYS if proven_only else GPU_WAYS
    ways = tuple(way for way in GPU_WAYS if way in named or "all" in named) or default
    if not ways:
        raise CompileError(
            "no faster way has passed its tests on a GPU yet; "
            "backend='compiled' or RNNLAB_GPU_WAYS=all tries them"
        )
    return ways


def autocast_dtype(kind: str) -> torch.dtype | None:
    enabled = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if enabled else None


@contextmanager
def idle_autocast(target: Target) -> Iterator[None]:
    """Autocast to float32: it changes nothing, yet a trace can see if the step switches it."""
    kind = target.device.type
    if (before := autocast_dtype(kind)) is None:
        yield
        return
    torch.set_autocast_dtype(kind, torch.float32)
    try:
        yield
    finally:
        torch.set_autocast_dtype(kind, before)
