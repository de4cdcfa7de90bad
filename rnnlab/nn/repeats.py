"""Goes straight to the kernel when a layer is called as it has been before.

Checking the arguments and choosing a way to run take longer than a few steps of a small cell.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rnnlab.compiler.modes import active_mode
from rnnlab.compiler.trees import flatten
from rnnlab.nn.cells.base import State
from rnnlab.nn.loop import Loop
from rnnlab.nn.scope import scope

MAX_REMEMBERED = 256

Again = Callable[[Tensor, list[Tensor]], tuple[Any, State] | None]
"""Runs on an input and the tensors of a state, unless its kernel no longer fits the weights."""


class Repeats:
    """For a `Recurrent`'s calls on the CPU with one tensor: no padding, nothing drawn once."""

    def __init__(self) -> None:
        self._watch: Any = None
        self._known: dict[Any, Again] = {}
        self._may_remember = False

    def run(self, layer: Any, x: Tensor, state: State) -> tuple[Any, State] | None:
        if not self._known or active_mode() or self._watch.root is not layer.cell:
            return None
        if not self._watch.holds():
            self._known.clear()
            return None
        states, signature = _signature(layer, x, layer._start(x) if state is None else state)
        again = self._known.get(signature)
        return None if again is None else again(x, states)

    def remember(self, layer: Any, loop: Loop, call: Any, run: Callable[[Any], Any]) -> None:
        """`call` is the compiler's for `loop`, and `run` takes any like it."""
        x, watch = loop.sequences["x"], call.watch
        plain = len(loop.sequences) == 1 and type(x) is Tensor and "seed" not in loop.constants
        if not plain or call.target.is_gpu or call.target.narrow:
            return
        if watch is not self._watch or len(self._known) >= MAX_REMEMBERED:
            self._known.clear()
            self._watch, self._may_remember = watch, not _draws_its_start(layer, x)
        if self._may_remember:
            self._known[_signature(layer, x, loop.state)[1]] = call.repeated_by(run)


def _signature(layer: Any, x: Tensor, state: State) -> tuple[list[Any], Any]:
    """The state's tensors, and all but the cell that the choice depends on."""
    states, form = flatten(state)
    tensors = [
        (type(t), t.shape, t.dtype, t.is_cpu, t.layout) if isinstance(t, Tensor) else None
        for t in (x, *states)
    ]
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_default_dtype()
    options = layer.backend, layer.return_states, layer.recompute, scope.tape is None
    return states, (form, x.requires_grad, *tensors, modes, options)


def _draws_its_start(layer: Any, x: Tensor) -> bool:
    """Then every call must draw it once, even one that is given a state, as the plain loop does."""
    with torch.random.fork_rng(devices=[]):
        before = torch.get_rng_state()
        layer._start(x)
        return not torch.equal(before, torch.get_rng_state())
