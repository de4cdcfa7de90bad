"""The modes and hooks under which every step must run as PyTorch operations."""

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


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
