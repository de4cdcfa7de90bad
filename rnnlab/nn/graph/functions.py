"""The functions that a node's equation may call. All work along the last axis, the features."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def concat(first: Tensor, *rest: Tensor) -> Tensor:
    return torch.cat([first, *rest], dim=-1)


def split(x: Tensor, parts: int | Sequence[int]) -> tuple[Tensor, ...]:
    """`parts` equal slices, or slices of the listed widths."""
    if not isinstance(parts, int):
        return tuple(x.split(list(parts), dim=-1))
    if parts < 1 or x.shape[-1] % parts:
        raise ValueError(f"cannot split a width of {x.shape[-1]} into {parts} equal parts")
    return tuple(x.chunk(parts, dim=-1))


def _of_one(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """PyTorch's built-in functions have no signature to check a call against."""
    return lambda x: function(x)


def _of_two(
    tensors: Callable[[Tensor, Tensor], Tensor], bound: Callable[[Tensor, float], Tensor]
) -> Callable[[Any, Any], Tensor]:
    def extremum(a: Any, b: Any) -> Tensor:
        if not isinstance(a, Tensor):
            a, b = b, a
        return tensors(a, b) if isinstance(b, Tensor) else bound(a, b)

    return extremum


_ELEMENTWISE = {
    "abs": torch.abs,
    "cos": torch.cos,
    "elu": functional.elu,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "gelu": functional.gelu,
    "hardsigmoid": functional.hardsigmoid,
    "hardtanh": functional.hardtanh,
    "log": torch.log,
    "log1p": torch.log1p,
    "logsigmoid": functional.logsigmoid,
    "relu": torch.relu,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "sign": torch.sign,
    "silu": functional.silu,
    "sin": torch.sin,
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _of_one(function) for name, function in _ELEMENTWISE.items()},  # type: ignore[arg-type]
    "clamp": lambda x, min=None, max=None: torch.clamp(x, min, max),
    "concat": concat,
    "detach": lambda x: x.detach(),
    "leaky_relu": lambda x, slope=0.01: functional.leaky_relu(x, slope),
    "log_softmax": lambda x: x.log_softmax(dim=-1),
    "max": _of_two(torch.maximum, torch.clamp_min),
    "mean": lambda x: x.mean(dim=-1, keepdim=True),
    "min": _of_two(torch.minimum, torch.clamp_max),
    "softmax": lambda x: x.softmax(dim=-1),
    "split": split,
    "sum": lambda x: x.sum(dim=-1, keepdim=True),
    "where": lambda condition, a, b: torch.where(condition != 0, a, b),
}
