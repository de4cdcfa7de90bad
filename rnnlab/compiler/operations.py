"""What the compiler knows about PyTorch's operations. Anything else is decomposed into these."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx import Node

aten = torch.ops.aten

POINTWISE = {
    aten.abs: "absolute({0})",
    aten.add: "{0} + {1}",
    aten.atan: "atan({0})",
    aten.bitwise_and: "{0} * {1}",
    aten.bitwise_not: "1 - {0}",
    aten.bitwise_or: "maximum({0}, {1})",
    aten.bitwise_xor: "{0} != {1}",
    aten.ceil: "-floor(-{0})",
    aten.clamp_max: "minimum({0}, {1})",
    aten.clamp_min: "maximum({0}, {1})",
    aten.cos: "cos({0})",
    aten.div: "{0} / {1}",
    aten.eq: "{0} == {1}",
    aten.erf: "erf({0})",
    aten.exp: "exp({0})",
    aten.expm1: "expm1({0})",
    aten.floor: "floor({0})",
    aten.ge: "{0} >= {1}",
    aten.gt: "{0} > {1}",
    aten.isnan: "{0} != {0}",
    aten.le: "{0} <= {1}",
    aten.log: "log({0})",
    aten.log1p: "log1p({0})",
    aten.logical_and: "({0} != 0) * ({1} != 0)",
    aten.logical_not: "{0} == 0",
    aten.logical_or: "maximum({0} != 0, {1} != 0)",
    aten.lt: "{0} < {1}",
    aten.masked_fill: "where({1}, {2}, {0})",
    aten.maximum: "maximum({0}, {1})",
    aten.minimum: "minimum({0}, {1})",
    aten.mul: "{0} * {1}",
    aten.ne: "{0} != {1}",
    aten.neg: "-{0}",
    aten.pow: "power({0}, {1})",
    aten.reciprocal: "1 / {0}",
    aten.relu: "maximum({0}, 0)",
    aten.round: "rint({0})",
    aten.rsqrt: "1 / sqrt({0})",
    aten.rsub: "{1} - {0}",
    aten.sgn: "({0} > 0) - ({0} < 0)",
    aten.sigmoid: "sigmoid({0})",
    aten.sign: "({0} > 0) - ({0} < 0)",
    aten.sin: "sin({0})",
    aten.sqrt: "sqrt({0})",
    aten.sub: "{0} - {1}",
    aten.tanh: "tanh({0})",
    aten.where: "where({0}, {1}, {2})",
}
"""The code of each elementwise operation. In a kernel, true and false are 1.0 and 0.0."""

REDUCTIONS = {aten.sum: "sum", aten.amax: "max"}

MOVEMENTS = {
    aten.cat,
    aten.detach,
    aten.diagonal,
    aten.expand,
    aten.flip,
    aten.permute,
    aten.repeat,
    aten.reshape,
    aten.roll,
    aten.select,
    aten.select_backward,
    aten.select_scatter,
    aten.slice,
    aten.slice_backward,
    aten.slice_scatter,
    aten.split,
    aten.split_with_sizes,
    aten.squeeze,
    aten.stack,
    aten.t,
    aten.transpose,
    aten.unbind,
    aten.unsafe_split,
    aten.unsafe_split_with_sizes,
    aten.unsqueeze,
    operator.getitem,
}
"""These only rearrange values, or add zeros, so they cost no code."""

_ROW_STATISTICS = {
    *REDUCTIONS,
    aten._fused_rms_norm,
    aten._log_softmax,
    aten._softmax,
    aten.linalg_vector_norm,
    aten.log_sigmoid_forward,
    aten.mean,
    aten.native_layer_norm,
    aten.var,
}


def draw(
    operation: Callable[..., Tensor],
    size: Sequence[int],
    stride: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """A random operation that takes only the shape of its first argument, as `rand_like` does."""
    return operation(torch.empty_strided(size, stride, dtype=dtype, device=device), *args, **kwargs)


def family(target: Any) -> Any:
    """`aten.add` for `aten.add.Tensor`; a plain function stands for itself."""
    return getattr(target, "overloadpacket", target)


def name_of(target: Any) -> str:
    return "random draw" if target is draw else family(target).__name__


def is_random(target: Any) -> bool:
    return target is draw or torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def is_cheap(node: Node) -> bool:
    """Whether computing it inside a kernel costs less than a pass over memory outside."""
    kind = family(node.target)
    listed = kind in POINTWISE or kind in MOVEMENTS or kind in _ROW_STATISTICS
    pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return (listed or pointwise or kind is aten._to_copy) and not is_random(node.target)


def is_batchable(node: Node) -> bool:
    """Whether `vmap` can run it over all steps at once, with the gradient of separate steps."""
    if family(node.target) is aten.embedding:
        return not any(node.args[3:])  # Scaling by frequency counts the keys of one step.
    return is_cheap(node) or family(node.target) in (aten.mm, aten.bmm, aten.convolution)


def decompose(operation: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of `operation` from simpler ones, or NotImplemented if it is simple or unknown."""
    kind = family(operation)
    if kind in _RULES:
        return _RULES[kind](operation, *args, **kwargs)
    if kind in POINTWISE or kind in REDUCTIONS or kind in MOVEMENTS or kind in _KEPT:
        return NotImplemented
    composite = operation._can_decompose()  # Below autograd, these arrive whole.
    rule = operation.decompose if composite else decomposition_table.get(operation)
    return NotImplemented if rule is None else rule(*args, **kwargs)


def _without_alpha(operation: Any, a: Any, b: Any, alpha: float = 1) -> Any:
    if alpha == 1:
        return NotImplemented
    return operation(a, b * alpha) if family(operation) is not aten.rsub else b - a * alpha


def _small_power(operation: Any, x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or exponent * 2 not in range(-8, 9):
        return NotImplemented
    whole, half = divmod(abs(exponent), 1)
    result = x.sqrt() if half else torch.ones_like(x)
    for _ in range(int(whole)):
        result = result * x
    return result.reciprocal() if exponent < 0 else result


def _clamp(operation: Any, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


def _mean(operation: Any, x: Tensor, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
    total = x.sum(dim, keepdim, **kwargs)
    return total / (x.numel() // total.numel())


def _variance(
    operation: Any, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    mean = x.mean(dim, keepdim=True)
    deviation = x - mean
    count = x.numel() // mean.numel() - (1 if correction is None else correction)
    variance = (deviation * deviation).sum(dim, keepdim) / count
    if family(operation) is aten.var_mean:
        return variance, mean.reshape(variance.shape)
    return variance.sqrt() if family(operation) is aten.std else variance


def _norm(
    operation: Any, x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any
) -> Any:
    if order not in (1, 2):
        return NotImplemented
    return x.abs().sum(dim, keepdim) if order == 1 else (x * x).sum(dim, keepdim).sqrt()


def _pad(operation: Any, x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), start=1):
        x = x.movedim(-axis, 0)
        kept = x[max(0, -before) : len(x) - max(0, -after)]
        start, end = (x.new_full((max(0, n), *x.shape[1:]), value) for n in (before, after))
        x = torch.cat([start, kept, end]).movedim(0, -axis)
    return x


def _small_products(operation: Any, a: Tensor, b: Tensor) -> Any:
    """Products of two varying tensors, such as attention over a few slots, written out."""
    terms = a[0].numel() * b.shape[2]
    return (a[..., None] * b[:, None]).sum(dim=2) if terms <= 1 << 14 else NotImplemented


# Ours, where PyTorch's own decomposition ends in operations that a kernel does not have.
_RULES: dict[Any, Callable[..., Any]] = {
    aten.add: _without_alpha,
    aten.amin: lambda operation, x, *args: -(-x).amax(*args),
    aten.bmm: _small_products,
    aten.clamp: _clamp,
    aten.constant_pad_nd: _pad,
    aten.linalg_vector_norm: _norm,
    aten.mean: _mean,
    aten.pow: _small_power,
    aten.rsub: _without_alpha,
    aten.softshrink_backward: lambda operation, grad, x, width: grad.where(x.abs() > width, 0),
    aten.std: _variance,
    aten.sub: _without_alpha,
    aten.var: _variance,
    aten.var_mean: _variance,
}
_KEPT = {aten.mm, aten._to_copy}
