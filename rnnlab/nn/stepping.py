"""Single steps of a whole `Sequential` in evaluation, with a kernel for each recurrent layer."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler import CompileError
from rnnlab.compiler.modes import active_mode, runs_only
from rnnlab.compiler.trees import map_tensors
from rnnlab.nn.cells.base import State
from rnnlab.nn.draws import needs_seed
from rnnlab.nn.parts import holds_recurrence
from rnnlab.nn.recurrent import Recurrent
from rnnlab.nn.scope import scope
from rnnlab.nn.sequential import Sequential


def stepper_for(module: nn.Module, x: Any, state: State) -> Any:
    """What goes on from `state` on further inputs like `x`, which is one step long; or None."""
    if scope.tape is not None or active_mode():
        return None
    if type(module) is Recurrent:
        return module.stepper(x, state)
    if type(module) is Sequential and type(x) is Tensor and x.is_cpu and _is_plain(module):
        with suppress(CompileError):
            return _Chain(module, x, state)
    return None


def _is_plain(model: Sequential) -> bool:
    """Whether its call does no more than to call its layers in turn, and they may compile."""
    layers = filter(holds_recurrence, model.layers)
    compiles = all(type(layer) is Recurrent and layer.backend != "eager" for layer in layers)
    special = model.batch_first or model.changes_steps or not runs_only(model, Sequential.forward)
    return compiles and model.holds_recurrence and not (special or needs_seed(model))


class _Chain:
    """As the compiler's `Stepper`."""

    def __init__(self, model: Sequential, x: Tensor, state: State) -> None:
        from rnnlab.compiler.single_step import Guard  # This brings in Numba.

        self._guard = Guard(model, x)
        named = model.layers.named()
        self._held = {name: _Held(layer, state[name]) for name, layer in named if name in state}
        self._calls = [self._held.get(name, layer) for name, layer in named]

    def advance(self, x: Any) -> Any:
        if not self._guard.admits(x):
            return None
        before = self.state()
        try:
            with torch.no_grad():
                y = self.take_sequence(x.unsqueeze(0))
        except BaseException:  # A step that fails is not taken, by any layer.
            for name, layer in self._held.items():
                layer.start_from(before[name])
            raise
        return map_tensors(lambda part: part.squeeze(0), y)

    def take_sequence(self, x: Any) -> Any:
        for call in self._calls:
            x = call(x)
        return x

    def state(self) -> State:
        return {name: layer.state() for name, layer in self._held.items()}


class _Held:
    """A recurrent layer with its state. Its first step shows what a kernel must take."""

    def __init__(self, layer: Recurrent, state: State) -> None:
        self._layer = layer
        self.start_from(state)

    def start_from(self, state: State) -> None:
        self._state, self._is_new = state, True
        self._stepper: Any = None

    def __call__(self, x: Any) -> Any:
        y = None if self._stepper is None else self._stepper.take_sequence(x)
        if y is None:
            y, self._state = self._layer(x, self.state())
            self._stepper = self._layer.stepper(x, self._state) if self._is_new else None
            self._is_new = False
        return y

    def state(self) -> State:
        return self._state if self._stepper is None else self._stepper.state()
