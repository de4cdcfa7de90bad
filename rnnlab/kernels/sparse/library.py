"""Registers an operator, and finds the kernels for a tensor's device.

`torch.library.custom_op` is not used: it imports Dynamo at the first call, and adds microseconds
to every call, which a batch of 64 rows notices.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

LIBRARY = torch.library.Library("rnnlab", "FRAGMENT")

# Tests point the first at Triton, whose interpreter takes CPU tensors.
CPU_KERNELS = "rnnlab.kernels.cpu.sparse"
GPU_KERNELS = "rnnlab.kernels.triton.sparse"

_load: Callable[[str], Any] = cache(import_module)


def kernels_for(tensor: Tensor) -> Any:
    return _load(CPU_KERNELS if tensor.is_cpu else GPU_KERNELS)


def operator(fake: Callable[..., Any], mutates: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Makes a function the operator `rnnlab::<its name>`. `fake` gives its results' shapes."""

    def register(function: Callable[..., Any]) -> Any:
        name = function.__name__

        def on_one_gpu(*arguments: Any) -> Any:
            devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
            if len(devices) > 1:
                names = " and ".join(sorted(map(str, devices)))
                raise ValueError(f"The table and its input must be on one device, got {names}")
            with torch.cuda.device(devices.pop()):
                return function(*arguments)

        schema = torch.library.infer_schema(function, mutates_args=mutates)
        LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        LIBRARY.impl(name, function, "CPU")
        LIBRARY.impl(name, on_one_gpu, "CUDA")
        torch.library.register_fake(f"rnnlab::{name}", fake, lib=LIBRARY)
        return getattr(torch.ops.rnnlab, name).default

    return register
