"""The modes and hooks under which every step must run as PyTorch operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules import module as hooks


def active_mode() -> str | None:
    if torch._C._are_functorch_transforms_active():
        return "a torch.func transform"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation"
    if torch._C._is_tracing() or torch.compiler.is_exporting():
        return "an export"
    if torch._C._len_torch_dispatch_stack():
        return "a dispatch mode"
    if hooks._has_any_global_hook():
        return "a global module hook"
    return None


def runs_only(module: nn.Module, forward: Callable[..., Any]) -> bool:
    """Whether a call of `module` runs `forward` and nothing else: no override, patch or hook."""
    return getattr(module.forward, "__func__", None) is forward and not has_hooks(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
