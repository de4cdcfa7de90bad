"""Registers an operator, and finds the kernels for a tensor's device.

`torch.library.custom_op` is not used: it imports Dynamo at the first call, and adds microseconds
to every call, which a batch of 64 rows notices.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd.function import once_differentiable

LIBRARY = torch.library.Library("rnnlab", "FRAGMENT")

# Tests point the first at Triton, whose interpreter takes CPU tensors.
CPU_KERNELS = "rnnlab.kernels.cpu.sparse"
GPU_KERNELS = "rnnlab.kernels.triton.sparse"

_PLAIN_CPU = DispatchKeySet(DispatchKey.CPU).add(DispatchKey.AutogradCPU).raw_repr()

_load: Callable[[str], Any] = cache(import_module)


def kernels_for(tensor: Tensor) -> Any:
    return _load(CPU_KERNELS if tensor.is_cpu else GPU_KERNELS)


class Gradient(NamedTuple):
    """`save(ctx, inputs, output)` and `backward(ctx, *grads)`, as for `register_autograd`."""

    save: Callable[..., None]
    backward: Callable[..., tuple[Tensor | None, ...]]


def operator(
    fake: Callable[..., Any], mutates: tuple[str, ...] = (), gradient: Gradient | None = None
) -> Callable[..., Any]:
    """Makes a function the operator `rnnlab::<its name>`. `fake` gives its results' shapes."""

    def register(function: Callable[..., Any]) -> Any:
        name = function.__name__
        schema = torch.library.infer_schema(function, mutates_args=mutates)
        LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
        LIBRARY.impl(name, function, "CPU")
        LIBRARY.impl(name, partial(_on_one_gpu, function), "CUDA")
        torch.library.register_fake(f"rnnlab::{name}", fake, lib=LIBRARY)
        op = getattr(torch.ops.rnnlab, name).default
        if gradient:
            LIBRARY.impl(
                name, _autograd_kernel(op, function, gradient), "Autograd", with_keyset=True
            )
        return op

    return register


def _on_one_gpu(function: Callable[..., Any], *arguments: Any) -> Any:
    devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
    if len(devices) > 1:
        names = " and ".join(sorted(map(str, devices)))
        raise ValueError(f"The table and its input must be on one device, got {names}")
    with torch.cuda.device(devices.pop()):
        return function(*arguments)


def _autograd_kernel(
    op: Any, function: Callable[..., Any], gradient: Gradient
) -> Callable[..., Any]:
    """What `register_autograd` builds, without a second trip through the dispatcher where only the
    CPU kernel is left to call."""

    def run(keyset: Any, arguments: tuple[Any, ...]) -> Any:
        if keyset.raw_repr() == _PLAIN_CPU:
            return function(*arguments)
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keyset & torch._C._after_autograd_keyset, *arguments)

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = run(arguments[-1], arguments[:-1])
        gradient.save(ctx, arguments[:-1], output)
        return output

    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        differentiate = (
            once_differentiable(gradient.backward) if torch.is_grad_enabled() else gradient.backward
        )
        return *differentiate(ctx, *grads), None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(function.__name__, (torch.autograd.Function,), methods)

    def kernel(keyset: Any, *arguments: Any) -> Any:
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            return node.apply(*arguments, keyset)
        return run(keyset, arguments)

    return kernel
