"""A model that keeps its own state between calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import is_
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from rnnlab.compiler.modes import active_mode
from rnnlab.nn.cells.base import Cell, State, check_sizes
from rnnlab.nn.index_linear import SparseRows
from rnnlab.nn.padding import Lengths, checked_flags, swap_axes
from rnnlab.nn.parts import check_causal, holds_recurrence, is_batch_first
from rnnlab.nn.recurrent import Recurrent
from rnnlab.nn.replay import RepeatableCall, StreamCall
from rnnlab.nn.scope import scope
from rnnlab.nn.state import conform, first_tensor, select
from rnnlab.nn.stepping import stepper_for
from rnnlab.nn.tape import Tape, report
from rnnlab.nn.window import Chunk, Entry, Window

Remember = Literal["both", "train", "eval", "neither"]
_REMEMBERS = {"both": (True, False), "train": (True,), "eval": (False,), "neither": ()}


@dataclass
class _Stream:
    """All that changes from call to call. It stands apart, since a module's attributes are slow."""

    state: State = None
    steps: int = 0
    training: bool | None = None
    window: Window = field(default_factory=Window)
    follows: bool = False
    """The state is the newest chunk's own, not one that the caller set."""
    forgotten: Tensor | None = None
    """Rows that start afresh at the next step."""
    seeds: list[Tensor] = field(default_factory=list)
    stepper: Any = None
    """While set, it holds the state."""


class Stateful(nn.Module):
    """Runs a cell or a model a chunk or a step at a time, and carries its state along.

    In training, gradients reach exactly the last `rho` steps, or all if it is None; they never
    reach past a change of the weights. In evaluation no graph is built. `remember` names the modes
    in which a chunk goes on from the last call; steps always do. A change of mode forgets.

    >>> from rnnlab.nn import GRUCell
    >>> stream = Stateful(Recurrent(GRUCell(3, 5), "eager"), rho=4)
    >>> outputs = [stream.step(x) for x in torch.ones(10, 2, 3)]
    >>> sum(outputs[-4:]).sum().backward()
    """

    def __init__(
        self, module: nn.Module, rho: int | None = None, remember: Remember = "both"
    ) -> None:
        super().__init__()
        self.module = Recurrent(module) if isinstance(module, Cell) else module
        if not holds_recurrence(self.module):
            raise TypeError(
                f"Expected a cell, or a layer or rnnlab container that holds recurrence; got "
                f"{type(module).__name__}"
            )
        check_causal(self.module, "a stream")
        if remember not in _REMEMBERS:
            raise ValueError(f"remember must be one of {', '.join(_REMEMBERS)}; got {remember!r}")
        self._stream = _Stream()
        self.rho = rho
        self.remember = remember
        self.training = module.training

    @property
    def rho(self) -> int | None:
        return self._rho

    @rho.setter
    def rho(self, steps: int | None) -> None:
        if steps is not None:
            check_sizes(rho=steps)
        self._rho = steps
        self._stream.window.slide(self._stream.steps, steps)

    @property
    def steps(self) -> int:
        """How many steps the stream has taken since it last forgot."""
        return self._stream.steps

    def forward(
        self,
        x: Any,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> Any:
        """The outputs for one chunk, `[time, batch, ...]`."""
        afresh = self.training not in _REMEMBERS[self.remember] and self._stream.follows
        return self._advance(x, mask, reset, lengths, afresh, is_batch_first(self.module))

    def step(self, x: Any, mask: Tensor | None = None, reset: Tensor | None = None) -> Any:
        """The output for one step, `[batch, ...]`. `mask` and `reset` are `[batch]`."""
        stream, plain = self._stream, mask is None and reset is None and not self.training
        if stream.stepper is not None and plain and scope.tape is None and active_mode() is None:
            y = stream.stepper.advance(x)
            if y is not None:
                stream.steps += 1
                return y
        axis = int(is_batch_first(self.module))
        mask, reset = (None if flags is None else flags.unsqueeze(axis) for flags in (mask, reset))
        if isinstance(x, Tensor) and x.layout != torch.strided:
            x = SparseRows.from_sparse(x)
        if isinstance(x, SparseRows):
            x = replace(x, sizes=x.sizes.unsqueeze(axis))
        else:
            x = tree_map_only(Tensor, lambda t: t.unsqueeze(axis), x)
        y = self._advance(x, mask, reset, None, afresh=False, batch_first=bool(axis))
        if plain:
            self._stream.stepper = stepper_for(self.module, x, self._stream.state)
        return tree_map_only(Tensor, lambda t: t.squeeze(axis) if t.dim() > axis else t, y)

    def forget(self, rows: Tensor | Sequence[int] | None = None) -> None:
        """Starts afresh, in all rows or in those given by index or by a boolean mask.

        Forgetting all rows also drops every tensor that the stream holds, and frees its batch size.
        """
        stream = self._settled()
        if rows is None:
            self._stream = _Stream()
        elif leaves := [leaf for leaf in tree_leaves(stream.state) if leaf is not None]:
            chosen = torch.zeros(len(leaves[0]), dtype=torch.bool, device=leaves[0].device)
            chosen[rows if isinstance(rows, Tensor) else list(rows)] = True
            stream.forgotten = chosen if stream.forgotten is None else stream.forgotten | chosen

    def detach(self) -> None:
        """Keeps the state, and stops the gradients of later steps here."""
        stream = self._settled()
        stream.state = tree_map_only(Tensor, Tensor.detach, stream.state)
        stream.window = Window()

    def get_state(self, step: int | None = None) -> State:
        """The state now, or after `step` steps: a boundary between calls, inside the window."""
        stream, model = self._settled(), self.module
        if step is not None and step != stream.steps:
            entry = self._entry_from(step)
            state, _ = entry.structures[0].unflatten(entry.inputs)
            return state[0] if state else None
        if stream.forgotten is None:
            return conform(stream.state, stream.state)
        initial = model.initial_state(len(stream.forgotten))  # type: ignore[operator]
        return select(stream.forgotten, conform(initial, stream.state), stream.state)

    def set_state(self, state: State, step: int | None = None) -> None:
        """The next call starts from `state`, whose own history gets the gradient.

        With `step`, the stream first goes back to that point.
        """
        stream = self._settled()
        if step is not None and step != stream.steps:
            stream.window.expire(self._entry_from(step).steps.start)
            stream.steps = step
        stream.state, stream.follows, stream.forgotten = state, False, None

    def get_state_grad(self, step: int = 0) -> State:
        """The gradient that later steps have sent to the state after `step` steps, so far."""
        entry = self._entry_from(step)
        state = self.get_state(step)
        if state is None:
            raise ValueError("The stream began with no state of yours; call set_state first")
        leaves, structure = tree_flatten(state)
        pairs = zip(leaves, entry.chunk.state_grads, strict=True)
        return structure.unflatten([torch.zeros_like(s) if g is None else g for s, g in pairs])

    def set_state_grad(self, grad: State, step: int | None = None) -> None:
        """Backpropagates `grad` from the state now, or after `step` steps. Gradients add up."""
        state = self.get_state(step)
        pairs = zip(tree_leaves(state), tree_leaves(conform(grad, state, "grad")), strict=True)
        live = [pair for pair in pairs if pair[0] is not None and pair[0].requires_grad]
        if not live:
            raise RuntimeError("That state has no history in the window to send a gradient through")
        tensors, grads = zip(*live, strict=True)
        torch.autograd.backward(tensors, grads, retain_graph=True)

    def reinforce(self, reward: Tensor) -> Tensor:
        """As `Tape.reinforce`, for the samples of the steps in the window."""
        calls = [
            [term[entry.chunk.cut :] for term in entry.unflattened()[2].get("log_probs", ())]
            for entry in self._stream.window.entries
        ]
        tape = Tape()
        tape.log_probs = [torch.cat(terms) for terms in zip(*calls, strict=True)]
        return tape.reinforce(reward)

    def _advance(
        self, x: Any, mask: Any, reset: Any, lengths: Any, afresh: bool, batch_first: bool
    ) -> Any:
        stream = self._settled()
        if afresh or (stream.follows and stream.training != self.training):
            stream = _Stream()
        extents = x.sizes if isinstance(x, SparseRows) else x
        like = first_tensor(swap_axes(extents) if batch_first else extents)
        flags = checked_flags(like, batch_first, mask, reset, lengths)
        held = next((leaf for leaf in tree_leaves(stream.state) if leaf is not None), None)
        if held is not None and len(held) != like.shape[1]:
            raise ValueError(
                f"The stream holds the state of {len(held)} rows, but the input has "
                f"{like.shape[1]}. Call forget() to change the batch size."
            )
        if stream.forgotten is not None:
            first = torch.zeros(like.shape[:2], dtype=torch.bool, device=like.device)
            first[0] = stream.forgotten
            flags["reset"] = first | flags.get("reset", False)
        options = swap_axes(flags) if batch_first else flags

        if stream.window.weights_changed():
            stream.window.expire()
            stream.seeds = []
        seeds = stream.seeds if len(like) == 1 else []  # Steps share a mask; a chunk has its own.
        if self.training and torch.is_grad_enabled():
            y = self._advance_with_graph(stream, x, options, len(like), seeds)
        else:
            with torch.no_grad():
                call = StreamCall(self.module, len(like), seeds)
                y, stream.state = call.run(x, stream.state, options, scope.tape)
            stream.window = Window()
        stream.steps += len(like)
        stream.training, stream.follows, stream.forgotten = self.training, True, None
        vars(self)["_stream"] = stream
        return y

    def _advance_with_graph(
        self, stream: _Stream, x: Any, options: dict[str, Any], steps: int, seeds: list[Tensor]
    ) -> Any:
        state = () if stream.state is None else (stream.state,)
        inputs, structure = tree_flatten((state, (x, options)))
        call = RepeatableCall(self.module, steps, seeds, structure)
        cut = max(0, steps - (self.rho or steps))
        chunk = Chunk(call, inputs, len(tree_leaves(state)), cut, stream.window.log)
        span = range(stream.steps, stream.steps + steps)
        entry = Entry(chunk, span, inputs, (structure, call.results))
        stream.window.add(entry, self.rho)
        stream.state, y, terms = entry.unflattened()
        report({"penalties": [term[cut:] for term in terms.get("penalties", ())]})
        return y

    def _entry_from(self, step: int) -> Entry:
        stream = self._settled()
        starts = {entry.steps.start: entry for entry in stream.window.entries}
        if step not in starts:
            known = ", ".join(map(str, list(starts)[:3] + ["..."] * (len(starts) > 3))) or "none"
            raise ValueError(
                f"No call in the window starts after {step} steps (those that do: {known}; the "
                f"stream is at {stream.steps}). Only training keeps a window."
            )
        return starts[step]

    def _settled(self) -> _Stream:
        """The stream, with its state taken back from the single-step kernel."""
        stream = self._stream
        if stream.stepper is not None:
            stream.state, stream.stepper = stream.stepper.state(), None
        return stream

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        stream = self._settled()
        held = stream.state, stream.forgotten
        moved = tree_map_only(Tensor, fn, held)
        if not all(map(is_, tree_leaves(moved), tree_leaves(held), strict=True)):
            stream.state, stream.forgotten = moved
            self.detach()
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the state, but not the graphs."""
        stream = self._settled()
        state = tree_map_only(Tensor, Tensor.detach, stream.state)
        copy = replace(stream, state=state, window=Window(), seeds=list(stream.seeds))
        return {**super().__getstate__(), "_stream": copy}

    def extra_repr(self) -> str:
        return f"rho={self.rho}, remember={self.remember!r}"
