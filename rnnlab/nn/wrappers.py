"""Cells that change how another cell steps. Each has the state of the cell that it wraps."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from rnnlab.nn.cells.base import Cell, ClassicCell, State, optionally
from rnnlab.nn.cells.gru import MinGRUCell
from rnnlab.nn.draws import drawn
from rnnlab.nn.scope import scope
from rnnlab.nn.stack import MultiRNNCell
from rnnlab.nn.state import conform
from rnnlab.nn.weights import matching

Uniform = Callable[[Tensor], Tensor]


class Wrapper(Cell):
    def __init__(self, cell: Cell) -> None:
        super().__init__()
        if not isinstance(cell, Cell):
            raise TypeError(f"{type(self).__name__} wraps a Cell, got {type(cell).__name__}")
        self.cell = cell

    def initial_state(self, batch_size: int) -> State:
        return self.cell.initial_state(batch_size)


class Residual(Wrapper):
    """Adds the input to the cell's output. `shortcut` maps the input first, if sizes differ."""

    def __init__(self, cell: Cell, shortcut: nn.Module | None = None) -> None:
        super().__init__(cell)
        self.shortcut = shortcut

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        output, state = self.cell(x, state)
        x = optionally(self.shortcut, x)
        if x.shape != output.shape:
            raise ValueError(
                f"A residual cannot add an input of size {list(x.shape[1:])} to an output of size "
                f"{list(output.shape[1:])}; give it a `shortcut`"
            )
        return output + x, state


class _DistinctDropout(TorchFunctionMode):
    """In evaluation dropout returns its input, which would make an output pass for the state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_dropout = "dropout" in getattr(func, "__name__", "")
        return result.view_as(result) if is_dropout and args and result is args[0] else result


class Zoneout(Wrapper):
    """Each unit of the state keeps its old value with probability `p` (Krueger et al., 2017).

    `p` is one number, or one for each float tensor of the state, such as `[0.05, 0.5]` for an
    LSTM's `h` and `c`. Evaluation uses the expected value. An output that is a state follows it.
    """

    def __init__(self, cell: Cell, p: float | Sequence[float] = 0.1) -> None:
        super().__init__(cell)
        with torch.random.fork_rng(devices=[]):
            count = sum(leaf.is_floating_point() for leaf in tree_leaves(cell.initial_state(1)))
        self.p = tuple(map(_probability, p if isinstance(p, Sequence) else [p] * count))
        if len(self.p) != count:
            raise ValueError(f"p has {len(self.p)} numbers, but the state has {count} tensors")

    def forward(self, x: Any, state: State) -> tuple[Any, State]:
        with _DistinctDropout():
            output, after = self.cell(x, conform(state, state))
        leaves, structure = tree_flatten(after)
        floats = [i for i, leaf in enumerate(leaves) if leaf.is_floating_point()]
        before, mixed = tree_leaves(conform(state, after)), list(leaves)
        for i, p in zip(floats, self.p, strict=True):
            if p and self.training:
                mixed[i] = torch.where(torch.rand_like(leaves[i]) < p, before[i], leaves[i])
            elif p:
                mixed[i] = p * before[i] + (1 - p) * leaves[i]
        replaced = {id(leaf): new for leaf, new in zip(leaves, mixed, strict=True)}
        output = tree_map_only(Tensor, lambda leaf: replaced.get(id(leaf), leaf), output)
        return output, structure.unflatten(mixed)


class LockedDropout(nn.Module):
    """Dropout with one mask for all the steps of a sequence: inside a cell, or between layers."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = _probability(p)

    def draw_once(self, uniform: Uniform, x: Tensor) -> Tensor:
        return _keep_mask(uniform(x), self.p)

    def forward(self, x: Tensor) -> Tensor:
        if not self.p:
            return x
        if not self.training:
            return x.view_as(x)  # As in training, the result is not the input; see `Zoneout`.
        between_layers = scope.draws is None and x.dim() > 2
        return x * drawn(self, x.narrow(int(scope.batch_first), 0, 1) if between_layers else x)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class VariationalDropout(Wrapper):
    """Dropout on the input, `h` and output, with one mask a sequence (Gal and Ghahramani, 2016).

    A built-in cell is changed to drop `h` only where it meets the recurrent weights, so what a GRU
    copies forward stays whole. Any other cell gets the first tensor of its state dropped; if it
    copies that forward, put a `LockedDropout` in its equations instead.
    """

    def __init__(
        self, cell: Cell, input: float = 0.0, state: float = 0.0, output: float = 0.0
    ) -> None:
        super().__init__(cell)
        self.on_input = LockedDropout(input)
        self.on_output = LockedDropout(output)
        self.on_state = None
        while isinstance(cell, Wrapper):
            cell = cell.cell
        if not _probability(state):
            return
        if isinstance(cell, MultiRNNCell):
            raise ValueError("A stack has several states: wrap each of its cells for `state`")
        if isinstance(cell, ClassicCell):
            cell.recurrent_dropout = LockedDropout(state).train(cell.training)
        elif isinstance(cell, MinGRUCell):
            raise ValueError("A minGRU has no recurrent weights for `state` to drop `h` before")
        else:
            self.on_state = LockedDropout(state)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        if self.on_state is not None:
            (first, *others), structure = tree_flatten(state)
            state = structure.unflatten([self.on_state(first), *others])
        output, state = self.cell(self.on_input(x), state)
        return self.on_output(output), state


class WeightDropout(Wrapper):
    """Dropout on the recurrent weights, with one mask a sequence (Merity et al., 2018).

    `weights` holds patterns of parameter names. The raw weights stay the parameters, and get the
    gradient.
    """

    def __init__(
        self, cell: Cell, p: float = 0.5, weights: str | Sequence[str] = "weight_hh"
    ) -> None:
        super().__init__(cell)
        self.p = _probability(p)
        self.names = tuple(matching(cell, weights))

    def draw_once(self, uniform: Uniform) -> dict[str, Tensor]:
        weights = dict(self.cell.named_parameters(remove_duplicate=False))
        return {n: weights[n] * _keep_mask(uniform(weights[n]), self.p) for n in self.names}

    def forward(self, x: Any, state: State) -> tuple[Any, State]:
        if not self.training or not self.p:
            return self.cell(x, state)
        return functional_call(self.cell, drawn(self), (x, state))


def _keep_mask(uniform: Tensor, p: float) -> Tensor:
    return (uniform >= p).to(uniform.dtype) * (1 / (1 - p) if p < 1 else 0)


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"A probability must lie between 0 and 1, got {p}")
    return p
