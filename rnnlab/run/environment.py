"""What a run's numbers depend on besides its config."""

import platform
from importlib.metadata import version
from typing import Any

import torch

import rnnlab
from rnnlab.run.checkpoint import FORMAT_VERSION

_PACKAGES = ("torch", "numba", "numpy", "pytorch-lightning", "hydra-core")


def describe_environment(device: torch.device, loops: dict[str, Any]) -> dict[str, Any]:
    """The content of `environment.json`. `loops` explains each recurrent layer."""
    is_gpu = device.type == "cuda"
    return {
        "format_version": FORMAT_VERSION,
        "versions": {
            "rnnlab": rnnlab.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _PACKAGES},
        },
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if is_gpu else device.type,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "backends": {
            path: {"backend": loop.backend, "reason": loop.reason} for path, loop in loops.items()
        },
    }
