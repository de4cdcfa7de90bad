"""The products that leave a loop: all steps times one weight, and a weight's gradient."""

from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.target import Target
from rnnlab.kernels.cpu.machine import HAS_BFLOAT16_MATRICES, HAS_BFLOAT16_PAIRS
from rnnlab.kernels.cpu.matmul import matmul


def takes_narrow_products(target: Target) -> bool:
    """A processor without units for autocast's dtype is faster in float32."""
    has_units = target.narrow is torch.bfloat16 and (HAS_BFLOAT16_MATRICES or HAS_BFLOAT16_PAIRS)
    return target.narrow is not None and (target.is_gpu or has_units)


def multiply_steps(sequence: Tensor, weight: Tensor) -> Tensor:
    """`[time, rows, depth] @ [depth, width]`, as one product in the weight's dtype."""
    rows = sequence.to(weight.dtype).flatten(0, 1)
    return _multiply(rows, weight).unflatten(0, sequence.shape[:2])


def weight_gradient(operand: Tensor, grad: Tensor, weight: Tensor) -> Tensor:
    """`operand.T @ grad`, laid out as `weight` is, so that autograd has no copy to make."""
    operand = operand.to(grad.dtype)
    by_columns = weight.stride(0) == 1
    total = _multiply(grad.t(), operand).t() if by_columns else _multiply(operand.t(), grad)
    return total.to(weight.dtype)


def _multiply(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_cpu or a.dtype not in (torch.float32, torch.float64):
        return torch.mm(a, b)
    return _Product.apply(a, b) if torch.is_grad_enabled() else matmul(a, b)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return matmul(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        return (
            _multiply(grad, b.t()) if ctx.needs_input_grad[0] else None,
            weight_gradient(a, grad, b) if ctx.needs_input_grad[1] else None,
        )
