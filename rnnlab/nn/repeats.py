"""Goes straight to the kernel when a layer is called as it has been before.

Checking the arguments and choosing a way to run take longer than a few steps of a small cell.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.modes import active_mode
from rnnlab.compiler.target import autocast_dtype
from rnnlab.compiler.trees import flatten, kind_of
from rnnlab.compiler.watch import without_side_effects
from rnnlab.nn.cells.base import State
from rnnlab.nn.loop import Loop
from rnnlab.nn.scope import scope

MAX_REMEMBERED = 256
MAX_CHANGES = 8


class _Known(NamedTuple):
    run: Callable[[Tensor, list[Any]], tuple[Any, State] | None]
    """On an input and the tensors of a state. None if its kernel no longer fits the weights."""
    state: Any
    """What `_kinds` says of the state."""
    zeros: list[None] | None
    """What `run` takes for the initial state, if that need not be made."""


class Repeats:
    """For a `Recurrent`'s calls on the CPU with one tensor: no padding, nothing drawn once."""

    def __init__(self) -> None:
        self._watch: Any = None
        self._known: dict[Any, _Known] = {}
        self._may_remember = False
        self._last: Any = None
        self._changes = 0

    def run(self, layer: Any, x: Tensor, state: State) -> tuple[Any, State] | None:
        known = self._known.get(_signature(layer, x)) if self._known else None
        if known is None or active_mode() or self._watch.root is not layer._modules["cell"]:
            return None
        if not self._watch.holds():
            self._known.clear()
            return None
        self._changes = 0
        if state is None and known.zeros is not None:
            return known.run(x, known.zeros)
        states: list[Tensor] = []
        fits = _kinds(layer._start(x) if state is None else state, states) == known.state
        return known.run(x, states) if fits else None

    def keeps_changing(self, call: Any) -> bool:
        """Whether the cell or the batch size was new to this call, and to the last few.

        None stands for a call that does not count, and ends the series.
        """
        last, self._last = self._last, call and (call.watch, call.batch)
        self._changes = 0 if self._last in (None, last) else self._changes + 1
        return self._changes > MAX_CHANGES

    def remember(self, layer: Any, loop: Loop, call: Any, repeat: Callable[[Any], Any]) -> None:
        """`call` is the compiler's for `loop`, and `repeat` makes a `Repeat` of it."""
        x, watch = loop.sequences["x"], call.watch
        plain = len(loop.sequences) == 1 and type(x) is Tensor and "seed" not in loop.constants
        if not plain or call.target.is_gpu:
            return
        if watch is not self._watch or len(self._known) >= MAX_REMEMBERED:
            self._known.clear()
            self._watch, self._may_remember = watch, not _draws_its_start(layer, x)
        signature, state = _signature(layer, x), _kinds(loop.state, [])
        known = self._known.get(signature)
        if self._may_remember and (known is None or known.state != state):
            run, takes_zeros = repeat(call)
            is_zero = takes_zeros and _kinds(_start_if_zeros(layer, x), []) == state
            zeros = [None] * len(call.states) if is_zero else None
            self._known[signature] = _Known(run, state, zeros)


def _signature(layer: Any, x: Tensor) -> Any:
    """All that the choice depends on, but for the cell and the state."""
    modes = torch.is_grad_enabled(), autocast_dtype("cpu"), torch.get_default_dtype()
    options = layer._backend, layer.return_states, layer.recompute, scope.tape is None
    start = layer._modules.get("learned_state") is None, "initial_state" in vars(layer)
    return kind_of(x), x.requires_grad, torch.get_num_threads(), modes, options, start


def _kinds(state: State, tensors: list[Tensor]) -> Any:
    """Adds to `tensors`. Equal for states that would conform to the same, in the same order."""
    if isinstance(state, tuple | list):
        return [_kinds(part, tensors) for part in state]
    if type(state) is dict:
        return (*state, _kinds(tuple(state.values()), tensors))
    tensors.append(state)
    return kind_of(state) or object()


def _draws_its_start(layer: Any, x: Tensor) -> bool:
    """Then every call must draw it once, even one that is given a state, as the plain loop does."""
    try:
        with without_side_effects(layer.cell, x.device):
            before = torch.get_rng_state()
            layer._start(x)
            return not torch.equal(before, torch.get_rng_state())
    except CompileError:  # It draws from another generator, or counts its calls.
        return True


def _start_if_zeros(layer: Any, x: Tensor) -> State:
    """The initial state if it is new zeros whatever any tensor holds, and otherwise None."""
    if "initial_state" in vars(layer):  # Nothing watches what that reads.
        return None
    with _ZerosSeen() as seen:
        state = layer._start(x)
    is_made = {id(tensor) for tensor in seen.zeros}.issuperset(map(id, flatten(state)[0]))
    return state if is_made and not seen.others else None


class _ZerosSeen(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.zeros: list[Tensor] = []
        self.others = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if name in ("zeros", "new_zeros", "zeros_like") and not result.requires_grad:
            self.zeros.append(result)
        elif name not in ("__get__", "size", "is_floating_point"):
            self.others = True
        return result
