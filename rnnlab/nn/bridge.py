"""From one layer's final state to another's first."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves

from rnnlab.nn.cells.base import State
from rnnlab.nn.parts import holds_recurrence

BridgeKind = Literal["auto", "copy", "learned", "none"]


class Bridge(nn.Module):
    """Hands an encoder's state to a decoder, whatever their cells.

    `copy` passes the float tensors on in their order, and needs equal shapes. `learned` adds
    `tanh(W s + b)` to the decoder's initial state, where `s` joins all of the encoder's. `none`
    hands over nothing. `auto` copies if the shapes agree and the encoder reads one way only.
    """

    def __init__(self, encoder: Any, decoder: Any, kind: BridgeKind = "auto") -> None:
        super().__init__()
        given, wanted = _shapes(encoder), _shapes(decoder)
        if kind == "auto":
            both_ways = any(getattr(part, "reads_ahead", False) for part in encoder.modules())
            copies = given == wanted and not both_ways
            kind = "none" if not given else "copy" if copies else "learned"
        if kind not in ("copy", "learned", "none"):
            raise ValueError(f"bridge must be auto, copy, learned or none; got {kind!r}")
        if kind != "none" and not given:
            raise ValueError(f"bridge={kind} needs a state, and the encoder has none")
        if kind == "copy" and given != wanted:
            raise ValueError(
                f"bridge=copy needs equal states, but the encoder's tensors have the sizes "
                f"{[list(s) for s in given]} and the decoder's {[list(s) for s in wanted]}. "
                "Use bridge=learned."
            )
        self.kind = kind
        self.widths = [shape.numel() for shape in wanted]
        width = sum(shape.numel() for shape in given)
        self.linear = nn.Linear(width, sum(self.widths)) if kind == "learned" else None

    def forward(self, final: State, initial: State) -> State:
        """The state to start from, given the encoder's `final` and the decoder's `initial` one."""
        if self.kind == "none":
            return initial
        handed, own = _floats(final), _floats(initial)
        if self.linear is not None:
            joined = torch.cat([part.unsqueeze(-1).flatten(1) for part in handed], dim=1)
            shifts = self.linear(joined).tanh().split(self.widths, dim=1)
            handed = [part + s.reshape(part.shape) for part, s in zip(own, shifts, strict=True)]
        leaves, structure = tree_flatten(initial)
        rest = iter(handed)
        return structure.unflatten([next(rest) if _is_float(leaf) else leaf for leaf in leaves])

    def extra_repr(self) -> str:
        return self.kind


def initial_state(layer: Any, batch_size: int) -> State:
    """That of any layer: one without recurrence has the empty state."""
    return layer.initial_state(batch_size) if holds_recurrence(layer) else ()


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_floating_point()


def _floats(state: State) -> list[Tensor]:
    return list(filter(_is_float, tree_leaves(state)))


def _shapes(layer: Any) -> list[torch.Size]:
    with torch.random.fork_rng(devices=[]):
        return [part.shape[1:] for part in _floats(initial_state(layer, 1))]
