"""What a run's numbers depend on besides its config."""

import logging
import platform
from importlib.metadata import version
from typing import Any

import torch

import rnnlab
from rnnlab.run.checkpoint import FORMAT_VERSION

log = logging.getLogger(__name__)

_PACKAGES = ("torch", "numba", "numpy", "pytorch-lightning", "hydra-core")


def describe_environment(
    device: torch.device, devices: int, loops: dict[str, Any]
) -> dict[str, Any]:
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
        "devices": devices,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "backends": {
            path: {"backend": loop.backend, "reason": loop.reason} for path, loop in loops.items()
        },
    }


def warn_of_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    for key in ("versions", "device", "devices", "cpu_capability"):
        if before.get(key, now[key]) != now[key]:
            message = "The run began with %s %s and goes on with %s, so its numbers may differ"
            log.warning(message, key, before[key], now[key])
