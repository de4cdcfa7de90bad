"""A model's last linear layer and its cross-entropy as one operation, on the CPU.

The logits of a large vocabulary are most of a language model's memory traffic. PyTorch makes four
arrays of that size for a training step, and this makes one.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler.errors import check_plain_backward
from rnnlab.compiler.modes import active_mode, runs_only
from rnnlab.compiler.target import autocast_dtype
from rnnlab.nn.recurrent import Recurrent
from rnnlab.nn.sequential import Sequential
from rnnlab.nn.vecs_to_vecs import VecsToVecs


def output_layer(model: nn.Module) -> nn.Linear | None:
    """The plain linear layer that ends a plain `Sequential`, if `linear_losses` may replace it."""
    if type(model) is not Sequential or active_mode() or not runs_only(model, Sequential.forward):
        return None
    head: Any = model.layers[-1]
    is_wrapped = type(head) is VecsToVecs and runs_only(head, VecsToVecs.forward)
    if is_wrapped and head.input_format == head.output_format == "nbf":
        head = head.module
    if not runs_only(head, nn.Linear.forward):
        return None
    if type(head.weight) is not nn.Parameter or not head.weight.is_cpu:
        return None
    if head.bias is not None and head.bias.shape != head.weight.shape[:1]:
        return None
    # `backend=eager` asks for PyTorch's own operations throughout.
    if all(part.backend == "eager" for part in model.modules() if isinstance(part, Recurrent)):
        return None
    from rnnlab.kernels.cpu.machine import BLAS_IS_SLOW, HAS_BFLOAT16  # This brings in Numba.

    # With no units for 16 bits, PyTorch's product in them is many times slower than float32.
    is_outrun = autocast_dtype("cpu") and HAS_BFLOAT16 and not BLAS_IS_SLOW
    suits = head.weight.element_size() >= 4 and not is_outrun
    return head if suits else None


def linear_losses(head: nn.Linear, x: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of `head(x)` for each of `targets`; zero where a target is negative."""
    if x.shape != (*targets.shape, head.in_features):
        raise ValueError(f"The last layer gets {list(x.shape)} for targets {list(targets.shape)}")
    if targets.numel() and (largest := int(targets.max())) >= len(head.weight):
        raise IndexError(f"Target {largest} is not one of {len(head.weight)} classes")
    bias = head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias
    rows = x.flatten(0, -2).to(head.weight.dtype)
    return _LinearLosses.apply(rows, head.weight, bias, targets.flatten().long()).view_as(targets)


class _LinearLosses(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        from rnnlab.kernels.cpu.matmul import matmul
        from rnnlab.kernels.cpu.softmax import cross_entropy_

        ctx.narrow = autocast_dtype("cpu")
        logits = matmul(x, weight.t(), ctx.narrow)
        losses = cross_entropy_(logits, bias.to(logits.dtype), targets)
        ctx.save_for_backward(x, weight, logits)
        return losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        from rnnlab.kernels.cpu.matmul import matmul

        check_plain_backward(grad)
        # Each row's factor goes to the narrow operand, which spares a pass over the wide one.
        (x, weight, slopes), needed, rows = ctx.saved_tensors, ctx.needs_input_grad, grad[:, None]
        return (
            matmul(slopes, weight, ctx.narrow).mul_(rows) if needed[0] else None,
            matmul(slopes.t(), x * rows, ctx.narrow) if needed[1] else None,
            grad @ slopes if needed[2] else None,
            None,
        )
