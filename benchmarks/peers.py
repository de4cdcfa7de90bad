"""Each peer's way of running a cell's `Equations`.

A peer is a function of a cell, an input and a gradient for the output (None for inference). It
returns a call, which gives the output and the gradients of the input and of each weight.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
from equations import Equations
from torch import Tensor
from torch.nn import functional

Call = Callable[[], Sequence[Any]]

TORCH = SimpleNamespace(
    **{
        name: getattr(torch, name) for name in ("cat", "exp", "maximum", "sigmoid", "tanh", "where")
    },
    at_least=torch.clamp_min,
    at_most=torch.clamp_max,
    chunk=lambda x, count: x.chunk(count, -1),
    layer_norm=lambda x, gain, shift=None: functional.layer_norm(x, gain.shape, gain, shift),
    linear=functional.linear,
    logsigmoid=functional.logsigmoid,
)


def in_pytorch(run: Callable[[], Tensor], module: Any, x: Tensor, seed: Tensor | None) -> Call:
    if seed is None:
        return torch.no_grad()(lambda: [run()])
    sources = [x, *module.parameters()]
    return lambda: [y := run(), *torch.autograd.grad(y, sources, seed)]


def layer(module: torch.nn.Module, x: Tensor, seed: Tensor | None, **options: Any) -> Call:
    return in_pytorch(lambda: module(x, **options)[0], module, x, seed)


def stock(equations: Equations, cell: Any, x: Tensor, seed: Tensor | None) -> Call | None:
    if equations.stock is None:
        return None
    module = equations.stock(cell.input_size, cell.hidden_size)
    module.load_state_dict({f"{name}_l0": weight for name, weight in cell.state_dict().items()})
    return layer(module, x, seed)


def _loop_of(step: Callable[..., list[Tensor]]) -> Callable[..., Tensor]:
    def loop(inputs: Tensor, weights: list[Tensor], state: list[Tensor]) -> Tensor:
        outputs = []
        for x in inputs.unbind():
            state = step(x, weights, state)
            outputs.append(state[0])
        return torch.stack(outputs)

    return loop


def hoisted(
    equations: Equations, named: dict[str, Tensor], x: Tensor, training: bool
) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """A loop's arguments: the input's share of each step, the step's weights, and the state."""
    inputs, weights = equations.hoist(TORCH, named, x)
    # With a gradient from the start, the first step needs no compilation of its own.
    state = [x.new_zeros(x.shape[1:], requires_grad=training) for _ in range(equations.states)]
    return inputs, weights or [x.new_zeros(1)], state


def _stepping(
    prepare: Callable[..., Any], equations: Equations, cell: Any, x: Tensor, seed: Tensor | None
) -> Call:
    arguments = partial(hoisted, equations, dict(cell.named_parameters()), x, seed is not None)
    loop = prepare(equations, arguments())
    return in_pytorch(lambda: loop(*arguments()), cell, x, seed)


@cache
def _step_of(equations: Equations) -> Callable[..., list[Tensor]]:
    return lambda x, weights, state: equations.step(TORCH, x, weights, *state)


def _scripted(equations: Equations, example: tuple[Any, ...]) -> Callable[..., Tensor]:
    arguments = example[0][0], *example[1:]
    step = torch.jit.trace(_step_of(equations), arguments, check_trace=False, strict=False)
    return torch.jit.script(_loop_of(step))


@cache
def compiled(equations: Equations) -> Callable[..., Tensor]:
    return _loop_of(torch.compile(_step_of(equations), dynamic=False, fullgraph=True))


def _compiled_anew(equations: Equations, example: tuple[Any, ...]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # It would stop compiling after a few shapes.
    return compiled(equations)


def jax_scan(equations: Equations, cell: Any, x: Tensor, seed: Tensor | None) -> Call:
    import jax
    import jax.numpy as jnp

    def layer_norm(x: Any, gain: Any, shift: Any = 0) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * gain + shift

    xp = SimpleNamespace(
        **{name: getattr(jnp, name) for name in ("exp", "maximum", "tanh", "where")},
        at_least=lambda x, bound: jnp.where(x >= bound, x, bound),  # with PyTorch's derivative
        at_most=lambda x, bound: jnp.where(x <= bound, x, bound),
        cat=jnp.concatenate,
        chunk=lambda x, count: jnp.split(x, count, -1),
        layer_norm=layer_norm,
        linear=lambda x, weight, bias=0: x @ weight.T + bias,
        logsigmoid=jax.nn.log_sigmoid,
        sigmoid=jax.nn.sigmoid,
    )
    names = [name for name, _ in cell.named_parameters()]

    def forward(x: Any, *values: Any) -> Any:
        inputs, weights = equations.hoist(xp, dict(zip(names, values, strict=True)), x)

        def step(state: Any, x: Any) -> Any:
            return (state := equations.step(xp, x, weights, *state)), state[0]

        return jax.lax.scan(step, [jnp.zeros(x.shape[1:])] * equations.states, inputs)[1]

    def both(seed: Any, *sources: Any) -> Any:
        y, backward = jax.vjp(forward, *sources)
        return [y, *backward(seed)]

    run = jax.jit(both if seed is not None else lambda *sources: [forward(*sources)])
    given = [t for t in (seed, x, *cell.parameters()) if t is not None]
    arrays = [jax.dlpack.from_dlpack(tensor.detach(), copy=False) for tensor in given]
    return lambda: jax.block_until_ready(run(*arrays))


PEERS: dict[str, Callable[..., Call | None]] = {
    "torch.nn": stock,
    "loop": partial(_stepping, lambda equations, example: _loop_of(_step_of(equations))),
    "TorchScript": partial(_stepping, _scripted),
    "torch.compile": partial(_stepping, _compiled_anew),
    "JAX": jax_scan,
}
