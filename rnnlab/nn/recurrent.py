"""The loop over time."""

from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_map, tree_map_only

from rnnlab.compiler import Explanation
from rnnlab.compiler.modes import runs_only
from rnnlab.kernels.memory import release_scratch
from rnnlab.nn.backend import BACKENDS, Chooser
from rnnlab.nn.cells.base import Cell, State
from rnnlab.nn.convert import layer_from_torch
from rnnlab.nn.draws import needs_seed, new_seed
from rnnlab.nn.initial_state import LearnedState
from rnnlab.nn.loop import Loop
from rnnlab.nn.padding import Lengths, checked_flags, pack_like, swap_axes, zero_rows
from rnnlab.nn.scope import scope
from rnnlab.nn.state import conform, first_tensor, suit
from rnnlab.nn.tape import report
from rnnlab.nn.window import too_old


class Recurrent(nn.Module):
    """Runs a cell over a `[time, batch, ...]` sequence and returns `(outputs, final_state)`.

    `mask` and `reset` are boolean `[time, batch]`. Where `reset` is true, the row starts the step
    from the initial state. Where `mask` is false, the input is ignored, the output is zero and the
    state is held. `lengths`, or a `PackedSequence` as the input, stand for a mask.

    `backend` is `eager`, the plain loop that defines what is right; `compiled`, which raises
    `CompileError` where it cannot fuse the cell; or `auto`, the fastest way that works.
    `batch_first` applies to inputs, outputs, masks and resets. With `mask_zero`, an all-zero input
    gives a zero output and zeroes the state. With `return_states`, the outputs are the pair
    `(outputs, the state after every step)`. `recompute` says whether a compiled loop on the CPU
    computes most steps again in the backward pass, to save memory; by default, large calls do.

    >>> from rnnlab.nn import GRUCell
    >>> layer = Recurrent(GRUCell(3, 5), backend="eager")
    >>> y, h = layer(torch.ones(7, 2, 3), lengths=[7, 4])
    >>> y.shape, h.shape
    (torch.Size([7, 2, 5]), torch.Size([2, 5]))
    """

    holds_recurrence = True
    recompute: bool | None = None

    def __init__(
        self,
        cell: Cell,
        backend: str = "auto",
        batch_first: bool = False,
        mask_zero: bool = False,
        return_states: bool = False,
        learn_initial_state: bool = False,
        recompute: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(cell, Cell):
            hint = "; see Recurrent.from_torch" if isinstance(cell, nn.RNNBase) else ""
            raise TypeError(f"Expected a Cell, got {type(cell).__name__}{hint}")
        self.cell = cell
        self.backend = backend
        self.batch_first = batch_first
        self.mask_zero = mask_zero
        self.return_states = return_states
        self.recompute = recompute
        self.learned_state = LearnedState(cell) if learn_initial_state else None
        self._chooser = Chooser()

    @classmethod
    def from_torch(cls, module: nn.RNNBase, backend: str = "auto") -> Any:
        """A layer with a copy of the weights of a `torch.nn.LSTM`, `GRU` or `RNN`.

        A bidirectional module gives a `Bidirectional`, or with several layers a `Sequential`.
        """
        layer = layer_from_torch(module, lambda cell: cls(cell, backend, module.batch_first))
        return layer.train(module.training)

    @property
    def backend(self) -> str:
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        if name not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {name!r}")
        self._backend = name

    @property
    def hides_input(self) -> bool:
        """Whether nothing but the loop gets to see or to change a call's input."""
        return type(self) is Recurrent and runs_only(self, Recurrent.forward)

    def initial_state(self, batch_size: int) -> State:
        state = self.cell.initial_state(batch_size)
        return state if self.learned_state is None else self.learned_state(state)

    def forward(
        self,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> tuple[Any, State]:
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            # `torch.compile` would unroll the loop, and compile again for every length.
            return torch.compiler.disable(Recurrent.forward)(self, x, state, mask, reset, lengths)
        result, stream = None, scope.stream
        unpadded = mask is None and reset is None and lengths is None and not self.mask_zero
        if unpadded and (stream is None or not stream.cut) and type(x) is Tensor and x.dim() > 1:
            result = self._chooser.repeats.run(self, swap_axes(x) if self.batch_first else x, state)
        if result is None:
            loop = self.loop(x, state, mask, reset, lengths)
            old_steps = 0 if stream is None else stream.old_steps(loop.sequences["x"])
            result = self._run_cut(loop, old_steps) if old_steps else self._run(loop)
        (y, terms), state = result
        report(terms)
        if isinstance(x, PackedSequence):
            return pack_like(y, x), state
        return swap_axes(y) if self.batch_first else y, state

    def train(self, mode: bool = True) -> Self:
        if not mode:
            release_scratch()
        return super().train(mode)

    def explain(self, x: Any, *args: Any, **kwargs: Any) -> Explanation:
        """How a call with these arguments runs, and why."""
        with torch.random.fork_rng(devices=[]):
            return self._chooser.choose(self.backend, self.loop(x, *args, **kwargs)).explain()

    def loop(
        self,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> Loop:
        """The arguments of a call, checked and brought to one form."""
        if isinstance(x, PackedSequence):
            if lengths is not None:
                raise ValueError("A PackedSequence has its own lengths")
            x, lengths = pad_packed_sequence(x)
        elif self.batch_first:
            x = swap_axes(x)
        like = first_tensor(x)
        sequences = {"x": x, **checked_flags(like, self.batch_first, mask, reset, lengths)}
        if self.mask_zero:
            padding, real = zero_rows(x), sequences.get("mask", True)
            sequences.update(clear=padding & real, mask=~padding & real)

        initial = self._start(like)
        constants: dict[str, Any] = {"initial": initial} if reset is not None else {}
        if self.return_states:
            constants["states"] = ()
        if scope.tape is not None:
            constants["tape"] = ()
        if needs_seed(self.cell):
            seed = new_seed() if scope.stream is None else scope.stream.seed()
            constants["seed"] = seed.expand(like.shape[1])
        return Loop(self.cell, sequences, conform(state, initial), constants, self.recompute)

    def stepper(self, x: Any, state: State) -> Any:
        """A kernel that goes on from `state` on further steps like `x`, or None. No gradients."""
        if self._backend == "eager" or self.mask_zero or not isinstance(x, Tensor):
            return None
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            loop = self.loop(x, state)
            return None if loop.constants.keys() - {"states"} else self._chooser.stepper(loop, self)

    def _start(self, x: Tensor) -> State:
        return suit(self.initial_state(x.shape[1]), x)

    def _run(self, loop: Loop) -> tuple[Any, State]:
        choice = self._chooser.choose(self._backend, loop)
        if choice.kernel is not None and type(self) is Recurrent:  # A subclass may make any loop.
            self._chooser.repeats.remember(self, loop, *choice.kernel)
        return choice.run()

    def _run_cut(self, loop: Loop, old_steps: int) -> tuple[Any, State]:
        """Runs the first steps with no gradient, and the rest from the state that they reach."""

        def part(steps: slice, state: State) -> Loop:
            sequences = tree_map(lambda sequence: sequence[steps], loop.sequences)
            return replace(loop, sequences=sequences, state=state)

        with torch.no_grad():
            old, state = self._run(part(slice(old_steps), loop.state))
        state = tree_map_only(Tensor, Tensor.detach, state)
        new, state = self._run(part(slice(old_steps, None), state))
        return tree_map(lambda a, b: torch.cat([too_old(a), b]), old, new), state

    def extra_repr(self) -> str:
        options = (
            name for name in ("batch_first", "mask_zero", "return_states") if vars(self)[name]
        )
        return ", ".join([f"backend={self.backend!r}", *(f"{name}=True" for name in options)])


def set_backend(model: nn.Module, backend: str) -> None:
    """Sets the back end of every `Recurrent` in `model`."""
    for module in model.modules():
        if isinstance(module, Recurrent):
            module.backend = backend
