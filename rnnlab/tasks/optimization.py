"""The optimiser and the learning-rate schedule of a run, from their configs."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer, lr_scheduler

from rnnlab import nn, optim
from rnnlab.kernels.sparse import merge_rows
from rnnlab.registry import ConfigError, blame, create, options, resolve_type, suggest

_INTERVALS = ("step", "epoch")
_LENGTH_KEYS = {"T_max", "total_steps", "total_iters"}
_WAYS_TO_STEP = {"fused", "foreach", "differentiable", "capturable"}
_MADE_FOR_STEPS = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR, lr_scheduler.ReduceLROnPlateau)


@dataclass(frozen=True)
class Optimization:
    """The `optimizer` and `scheduler` sections of a config."""

    optimizer: Mapping[str, Any]
    scheduler: Mapping[str, Any] | None = None

    def check(self, model: Module) -> None:
        """Raise now what building both, or taking a first step, would raise in training."""
        sparse = [path for path, part in model.named_modules(prefix="model") if _is_sparse(part)]
        cls = resolve_type(self.optimizer, "optimizer", "optimizer")
        if sparse and cls.__module__.startswith("torch."):
            raise ConfigError(
                f"optimizer.type: {self.optimizer['type']} cannot train {sparse[0]}, whose "
                "gradient is sparse. Choose from: sgd, adagrad, adamw."
            )
        self.configure(model.parameters(), lambda interval: 100)
        weight = torch.zeros(2, 2, requires_grad=True)
        weight.grad = torch.ones(2, 2).to_sparse(1) if sparse else torch.ones(2, 2)
        with blame("optimizer"):
            self._optimizer([weight]).step(lambda: 0.0)

    def with_defaults(self, **defaults: Any) -> Self:
        """Fill in those of the optimiser's options that it has and that the config leaves out."""
        known = options(resolve_type(self.optimizer, "optimizer", "optimizer"))
        wanted = {key: value for key, value in defaults.items() if key in known}
        return replace(self, optimizer={**wanted, **self.optimizer})

    def configure(
        self, parameters: Iterable[Tensor], length: Callable[[str], float]
    ) -> dict[str, Any]:
        """Lightning's description of both. `length` gives the run's steps or epochs."""
        optimizer = self._optimizer(parameters)
        if self.scheduler is None:
            return {"optimizer": optimizer}
        cls = resolve_type(self.scheduler, "scheduler", "scheduler")
        spec = dict(self.scheduler)
        if issubclass(cls, lr_scheduler.ReduceLROnPlateau) and "interval" in spec:
            raise ConfigError("scheduler.interval: this scheduler steps after each validation")
        interval = spec.pop("interval", "step" if issubclass(cls, _MADE_FOR_STEPS) else "epoch")
        if interval not in _INTERVALS:
            raise ConfigError(
                f"scheduler.interval: unknown value {interval!r}. {suggest(interval, _INTERVALS)}"
            )
        schedule = {
            "scheduler": _scheduler(spec, "scheduler", optimizer, lambda: length(interval)),
            "interval": interval,
            "monitor": "val/loss",
            "strict": False,  # steps come before the first validation
        }
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _optimizer(self, parameters: Iterable[Tensor]) -> Any:
        spec, weights = dict(self.optimizer), list(parameters)
        is_adam = resolve_type(spec, "optimizer", "optimizer") in (torch.optim.Adam, optim.AdamW)
        plain = all(w.is_cpu and w.is_floating_point() and w.is_contiguous() for w in weights)
        if is_adam and plain and _WAYS_TO_STEP.isdisjoint(spec):
            spec["fused"] = True  # It takes a quarter of the time, which a small model notices.
        optimizer = create(spec, "optimizer", "optimizer", params=weights)
        if spec.get("fused"):
            optimizer.register_step_post_hook(_mark_changed)
        return optimizer


def _mark_changed(optimizer: Optimizer, *_: Any) -> None:
    """A fused step leaves the weights' versions as they were, which autograd and streams watch."""
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    torch.autograd.graph.increment_version([w for w in weights if w.grad is not None])


def gradient_values(parameters: Iterable[Tensor]) -> list[Tensor]:
    """The gradients, to read or to change in place. Of a sparse one, its rows, each once."""
    values = []
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = merge_rows(parameter.grad)
            values.append(parameter.grad._values())
        elif parameter.grad is not None:
            values.append(parameter.grad)
    return values


def _is_sparse(module: Module) -> bool:
    """PyTorch's embeddings say so with `sparse`."""
    return isinstance(module, nn.IndexLinear) or getattr(module, "sparse", None) is True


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
