"""Layers one after another."""

from typing import Any

from torch import Tensor

from rnnlab.nn.cells.base import State
from rnnlab.nn.padding import Lengths, zero_rows
from rnnlab.nn.parts import Container, Modules, Parts, holds_recurrence, run_layer, states_by_name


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
            for name, layer in layers:
                if getattr(layer, "mask_zero", False) and isinstance(x, Tensor):
                    nonzero = ~zero_rows(x)
                last = getattr(layer, "changes_steps", False)
                if last and nonzero is not None:
                    padding["mask"] = nonzero if mask is None else nonzero & mask
                if name in recurrent:
                    x, after[name] = run_layer(layer, x, state=before.get(name), **padding)
                else:
                    x = layer(x)
                if last:  # The padding was that of the steps before this layer.
                    padding, mask, nonzero = {}, None, None
        return x, after
