"""Checks and row-wise selection on states and other trees of tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from rnnlab.nn.cells.base import State


def conform(state: State, like: State, path: str = "state") -> State:
    """`state` in the containers of `like`, checked against its shapes. None means `like`."""
    if state is None:
        return like
    if isinstance(like, Tensor):
        if not isinstance(state, Tensor) or state.shape != like.shape:
            raise ValueError(f"{path} must be {_describe(like)}, got {_describe(state)}")
        return state
    if isinstance(like, Mapping):
        if not isinstance(state, Mapping) or set(state) != set(like):
            raise ValueError(f"{path} must be {_describe(like)}, got {_describe(state)}")
        parts = [conform(state[key], like[key], f"{path}[{key!r}]") for key in like]
    elif isinstance(like, tuple | list):
        if not isinstance(state, tuple | list) or len(state) != len(like):
            raise ValueError(f"{path} must be {_describe(like)}, got {_describe(state)}")
        parts = [conform(state[i], part, f"{path}[{i}]") for i, part in enumerate(like)]
    else:
        return state
    return _rebuild(like, parts)


def suit(state: State, x: Tensor) -> State:
    """Lets a cell start from a plain `torch.zeros(...)`, whatever the input's device and dtype."""
    if isinstance(state, Tensor):
        if state.dtype == x.dtype and state.device == x.device:
            return state
        floating = x.is_floating_point() and state.is_floating_point()
        state = moved(state, x.device)
        return state.to(torch.promote_types(x.dtype, state.dtype)) if floating else state
    if isinstance(state, tuple | list):
        return _rebuild(state, [suit(part, x) for part in state])
    if isinstance(state, Mapping):
        return _rebuild(state, [suit(part, x) for part in state.values()])
    return state


def moved(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory of the host is safe without waiting for the device's queue."""
    if tensor.device == device:
        return tensor
    return tensor.to(device, non_blocking=tensor.is_cpu and not tensor.is_pinned())


def _rebuild(like: Any, parts: list[State]) -> State:
    """PyTorch's tree functions would do, but take a tenth of the time of a small layer's call."""
    if isinstance(like, Mapping):
        return dict(zip(like, parts, strict=True))
    return like._make(parts) if hasattr(like, "_make") else type(like)(parts)


def select(condition: Tensor, chosen: Any, otherwise: Any = None) -> Any:
    """Rows of `chosen` where `condition` holds, and elsewhere those of `otherwise`, or zeros."""

    def rows(a: Tensor, b: Tensor | None = None) -> Tensor:
        where = condition.reshape(condition.shape + (1,) * (a.dim() - condition.dim()))
        return torch.where(where, a, a.new_zeros(()) if b is None else b)

    return tree_map(rows, chosen) if otherwise is None else tree_map(rows, chosen, otherwise)


def first_tensor(x: Any) -> Tensor:
    """The first tensor of a sequence input, once all are seen to be `[time, batch, ...]`."""
    if isinstance(x, Tensor) and x.dim() > 1 and x.shape[0]:
        return x
    leaves = tree_leaves(x)
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or leaf.dim() < 2:
            inside = "" if leaf is x else f" in a {type(x).__name__}"
            raise ValueError(f"The input must be [time, batch, ...], got {_describe(leaf)}{inside}")
    if not leaves or any(leaf.shape[:2] != leaves[0].shape[:2] for leaf in leaves):
        shapes = [list(leaf.shape) for leaf in leaves]
        raise ValueError(f"The inputs must agree in [time, batch], got the shapes {shapes}")
    if not len(leaves[0]):
        raise ValueError(f"The input has no steps: its shape is {list(leaves[0].shape)}")
    return leaves[0]


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a tuple of {len(value)}"
    return type(value).__name__
