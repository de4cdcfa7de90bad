"""Two recurrent layers that read a sequence in opposite directions."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence
from torch.utils._pytree import tree_map

from rnnlab.compiler.trees import map_tensors
from rnnlab.nn.cells.base import State
from rnnlab.nn.padding import Lengths, checked_flags, pack_like, swap_axes
from rnnlab.nn.parts import holds_recurrence, is_batch_first, run_layer
from rnnlab.nn.state import first_tensor
from rnnlab.nn.tape import rearranged


class Bidirectional(nn.Module):
    """Merges a layer that reads forwards with one that reads backwards, step by step.

    It is called as `Recurrent` is, with the state `(forward, backward)`. Padding may lie anywhere:
    the backward layer starts at a row's last real step, and a reset divides both directions at the
    same place. `concat` joins the features, the forward half first; `sum` adds them.

    >>> from rnnlab.nn import GRUCell, Recurrent
    >>> both = Bidirectional(Recurrent(GRUCell(3, 4), "eager"), Recurrent(GRUCell(3, 5), "eager"))
    >>> both(torch.ones(7, 2, 3), lengths=[7, 2])[0].shape
    torch.Size([7, 2, 9])
    """

    holds_recurrence = True
    reads_ahead = True

    def __init__(
        self,
        forward_layer: nn.Module,
        backward_layer: nn.Module,
        merge: Literal["concat", "sum"] = "concat",
    ) -> None:
        super().__init__()
        if merge not in ("concat", "sum"):
            raise ValueError(f"merge must be concat or sum; got {merge!r}")
        for layer in (forward_layer, backward_layer):
            if not holds_recurrence(layer):
                name = type(layer).__name__
                raise TypeError(f"Expected a recurrent layer such as Recurrent(cell), got {name}")
        self.forward_layer = forward_layer
        self.backward_layer = backward_layer
        self.merge = merge
        is_batch_first(self)  # Raises now, if the layers disagree.

    @property
    def batch_first(self) -> bool:
        return getattr(self.forward_layer, "batch_first", False)

    def initial_state(self, batch_size: int) -> tuple[State, State]:
        layers: Any = self.forward_layer, self.backward_layer
        return layers[0].initial_state(batch_size), layers[1].initial_state(batch_size)

    def forward(
        self,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> tuple[Any, tuple[State, State]]:
        if state is not None and (not isinstance(state, tuple | list) or len(state) != 2):
            raise ValueError("The state must be the pair (forward state, backward state)")
        packed, batch_first = x, self.batch_first
        layout = swap_axes if batch_first else lambda tree: tree
        if isinstance(packed, PackedSequence):
            x, lengths = pad_packed_sequence(x, batch_first)
        flags = checked_flags(first_tensor(layout(x)), batch_first, mask, reset, lengths)
        before = state or (None, None)
        ahead, first = run_layer(self.forward_layer, x, state=before[0], **layout(flags))

        def flip(tree: Any) -> Any:
            return map_tensors(lambda leaf: leaf.flip(int(batch_first)), tree)

        if "reset" in flags:  # A sequence that starts at one step ends at the step before.
            flags["reset"] = torch.cat([flags["reset"][1:], torch.zeros_like(flags["reset"][:1])])
        with rearranged(lambda term: term.flip(0)):
            backwards = flip(layout(flags))
            behind, last = run_layer(self.backward_layer, flip(x), state=before[1], **backwards)
        both = ahead, flip(behind)
        y = self._merged(*both) if isinstance(ahead, Tensor) else tree_map(self._merged, *both)
        if isinstance(packed, PackedSequence):
            y = pack_like(layout(y), packed)
        return y, (first, last)

    def _merged(self, ahead: Tensor, behind: Tensor) -> Tensor:
        if self.merge == "concat":
            return torch.cat([ahead, behind], dim=2)
        if ahead.shape != behind.shape:
            sizes = f"{list(ahead.shape[2:])} and {list(behind.shape[2:])}"
            raise ValueError(f"merge='sum' needs outputs of one size, got {sizes}")
        return ahead + behind
