"""The optimiser and the learning-rate schedule of a run, from their configs."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer, lr_scheduler

from rnnlab.registry import ConfigError, blame, create, options, resolve_type, suggest

_INTERVALS = ("step", "epoch")
_LENGTH_KEYS = {"T_max", "total_steps", "total_iters"}
_MADE_FOR_STEPS = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


@dataclass(frozen=True)
class Optimization:
    """The `optimizer` and `scheduler` sections of a config."""

    optimizer: Mapping[str, Any]
    scheduler: Mapping[str, Any] | None = None

    def check(self, parameters: Iterable[Tensor]) -> None:
        """Raise now what building both, or taking a first step, would raise in training."""
        self.configure(parameters, lambda interval: 100)
        weight = torch.zeros(2, 2, requires_grad=True)
        weight.grad = torch.ones(2, 2)
        with blame("optimizer"):
            self._optimizer([weight]).step(lambda: 0.0)

    def configure(
        self, parameters: Iterable[Tensor], length: Callable[[str], float]
    ) -> dict[str, Any]:
        """Lightning's description of both. `length` gives the run's steps or epochs."""
        optimizer = self._optimizer(parameters)
        if self.scheduler is None:
            return {"optimizer": optimizer}
        cls = resolve_type(self.scheduler, "scheduler", "scheduler")
        spec = dict(self.scheduler)
        interval = spec.pop("interval", "step" if issubclass(cls, _MADE_FOR_STEPS) else "epoch")
        if interval not in _INTERVALS:
            raise ConfigError(
                f"scheduler.interval: unknown value {interval!r}. {suggest(interval, _INTERVALS)}"
            )
        schedule = {
            "scheduler": _scheduler(spec, "scheduler", optimizer, lambda: length(interval)),
            "interval": interval,
            "monitor": "val/loss",
            "strict": False,  # an epoch may end before the first validation
        }
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _optimizer(self, parameters: Iterable[Tensor]) -> Any:
        return create(self.optimizer, "optimizer", "optimizer", params=parameters)


def _scheduler(spec: Any, path: str, optimizer: Optimizer, length: Callable[[], float]) -> Any:
    parameters = options(resolve_type(spec, "scheduler", path))
    spec = dict(spec)
    if isinstance(spec.get("schedulers"), Mapping):
        spec["schedulers"] = [
            _scheduler(part, f"{path}.schedulers.{name}", optimizer, length)
            for name, part in spec["schedulers"].items()
        ]
    if "max_lr" in parameters:  # or `optimizer.lr` would be ignored without a word
        spec.setdefault("max_lr", optimizer.defaults["lr"])
    for key in _LENGTH_KEYS & parameters.keys() - spec.keys():
        if not 0 <= length() < math.inf:
            raise ConfigError(f"{path}.{key}: this key is required when the run has no set length")
        spec[key] = max(1, math.ceil(length()))
    return create(spec, "scheduler", path, optimizer=optimizer)
