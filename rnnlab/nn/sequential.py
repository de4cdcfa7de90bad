"""Layers one after another."""

from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler.lookup import Lookup, mark_lookup
from rnnlab.compiler.modes import active_mode, runs_only
from rnnlab.nn.cells.base import State
from rnnlab.nn.padding import Lengths, zero_rows
from rnnlab.nn.parts import (
    Container,
    Modules,
    Parts,
    flag,
    holds_recurrence,
    run_layer,
    states_by_name,
)


class Sequential(Container):
    """Feeds each layer's output to the next.

    If any layer holds recurrence, it is called as `Recurrent` is, and its state is a dict from
    the names of those layers to their states. Otherwise it returns the output alone.
    """

    def __init__(self, layers: Modules) -> None:
        super().__init__()
        self.layers = Parts(layers)

    def initial_state(self, batch_size: int) -> dict[str, State]:
        recurrent = (part for part in self.layers.named() if holds_recurrence(part[1]))
        return {name: layer.initial_state(batch_size) for name, layer in recurrent}

    def forward(
        self,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> Any:
        x, after = self.run_first(len(self.layers), x, state, mask, reset, lengths)
        return (x, after) if after else x

    def run_first(
        self,
        count: int,
        x: Any,
        state: State = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        lengths: Lengths | None = None,
    ) -> tuple[Any, dict[str, State]]:
        """The output of the first `count` layers, and their states."""
        layers = self.layers.named()[:count]
        recurrent = [name for name, layer in layers if holds_recurrence(layer)]
        padding = {"mask": mask, "reset": reset, "lengths": lengths}
        before = states_by_name(state, recurrent)
        after, nonzero = {}, None
        with self.in_own_layout():
            for i, (name, layer) in enumerate(layers):
                if flag(layer, "mask_zero") and isinstance(x, Tensor):
                    nonzero = ~zero_rows(x)
                last = flag(layer, "changes_steps")
                if last and nonzero is not None:
                    padding["mask"] = nonzero if mask is None else nonzero & mask
                if name in recurrent:
                    x, after[name] = run_layer(layer, x, state=before.get(name), **padding)
                elif i + 1 < len(layers) and _may_fold(layer, layers[i + 1][1]):
                    keys, x = x, layer(x)
                    mark_lookup(x, Lookup(layer.weight, keys))
                else:
                    x = layer(x)
                if last:  # The padding was that of the steps before this layer.
                    padding, mask, nonzero = {}, None, None
        return x, after


def _may_fold(embedding: nn.Module, loop: nn.Module) -> bool:
    """Whether a plain lookup goes to a plain loop, with nothing to see what passes between."""
    if type(embedding) is not nn.Embedding or not hasattr(type(loop), "hides_input"):
        return False
    if torch.compiler.is_compiling() or active_mode():
        return False
    if embedding.sparse or embedding.scale_grad_by_freq or embedding.padding_idx is not None:
        return False
    return runs_only(embedding, nn.Embedding.forward) and flag(loop, "hides_input")
