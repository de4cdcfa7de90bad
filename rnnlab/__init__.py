"""Write a recurrent cell as equations; train, sweep and evaluate it at kernel speed.

The names below load on first use, so `import rnnlab` imports neither PyTorch nor Lightning.
"""

from importlib import import_module
from typing import Any

__version__ = "0.5.1"
__all__ = ["export", "load", "nn", "optim", "register"]

_HOMES = {
    "export": "rnnlab.run.export",
    "load": "rnnlab.run.checkpoint",
    "register": "rnnlab.registry",
}


def __getattr__(name: str) -> Any:
    if name in ("nn", "optim"):
        return import_module(f"rnnlab.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'rnnlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
