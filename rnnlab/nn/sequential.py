"""Layers one after another."""

from typing import Any

from torch import Tensor, nn

from rnnlab.nn.cells.base import State
from rnnlab.nn.padding import Lengths
from rnnlab.nn.parts import Modules, Parts, holds_recurrence, run_layer, states_by_name


class Sequential(nn.Module):
    """Feeds each layer's output to the next.

    If any layer holds recurrence, it is called as `Recurrent` is, and its state is a dict from
    the names of those layers to their states. Otherwise it returns the output alone.
    """

    def __init__(self, layers: Modules) -> None:
        super().__init__()
        self.layers = Parts(layers)

    @property
    def holds_recurrence(self) -> bool:
        return any(map(holds_recurrence, self.layers))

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
        layers, padding = self.layers.named(), {"mask": mask, "reset": reset, "lengths": lengths}
        before = states_by_name(state, (name for name, layer in layers if holds_recurrence(layer)))
        after = {}
        for name, layer in layers:
            x, layer_state = run_layer(layer, x, state=before.get(name), **padding)
            if holds_recurrence(layer):
                after[name] = layer_state
        return (x, after) if after else x
