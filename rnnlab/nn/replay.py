"""One call of a stream's model, made so that it can be made again."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from rnnlab.nn.draws import new_seed
from rnnlab.nn.parts import run_layer
from rnnlab.nn.scope import scoped
from rnnlab.nn.state import first_tensor
from rnnlab.nn.tape import Tape


class StreamCall:
    """Runs the model on a chunk. The recurrent layers inside ask it for their seeds and their cut.

    `seeds` are those of what is drawn once a sequence, in the order in which layers ask for them.
    """

    def __init__(self, model: nn.Module, steps: int, seeds: list[Tensor]) -> None:
        self.model = model
        self.steps = steps
        self.seeds = seeds
        self._seeds_before = len(seeds)
        self._asked = self._cut = 0

    def run(
        self, x: Any, state: Any, options: dict[str, Any], tape: Tape | None
    ) -> tuple[Any, Any]:
        self._asked = 0
        with scoped(stream=self, tape=tape):
            return run_layer(self.model, x, state=state, **options)

    def seed(self) -> Tensor:
        self._asked += 1
        if self._asked > len(self.seeds):
            self.seeds.append(new_seed())
        return self.seeds[self._asked - 1]

    def old_steps(self, x: Any) -> int:
        """How many of a layer's first steps lie before the window."""
        if self._cut and len(first_tensor(x)) != self.steps:
            raise ValueError(
                f"`rho` cannot cut inside a chunk of {self.steps} steps, since one of the layers "
                f"sees {len(first_tensor(x))}; make `rho` a multiple of the chunks' length"
            )
        return self._cut


class RepeatableCall(StreamCall):
    """A call on flat tensors. A second one draws the same numbers, and changes no buffer."""

    results: TreeSpec

    def __init__(self, model: nn.Module, steps: int, seeds: list[Tensor], inputs: TreeSpec) -> None:
        super().__init__(model, steps, seeds)
        self.inputs = inputs
        self._conditions: Any = None

    def __call__(self, tensors: list[Any], cut: int) -> list[Tensor]:
        self._cut = cut
        state, (x, options) = self.inputs.unflatten(tensors)
        device, tape = tree_leaves(x)[0].device, Tape()
        with ExitStack() as stack:
            if self._conditions is not None:
                stack.enter_context(self._as_before(device))
            elif self.steps > 1:  # Only a longer chunk can be cut.
                autocast = (
                    torch.get_autocast_dtype(device.type),
                    torch.is_autocast_enabled(device.type),
                )
                self._conditions = _generators(device), autocast
            output, state = self.run(x, state[0] if state else None, options, tape)
        leaves, self.results = tree_flatten((state, output, tape.terms()))
        return leaves

    @contextmanager
    def _as_before(self, device: torch.device) -> Iterator[None]:
        generators, autocast = self._conditions
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        now, self.seeds = _generators(device), self.seeds[: self._seeds_before]
        _set_generators(device, generators)
        try:
            with torch.autocast(device.type, *autocast):
                yield
        finally:
            _set_generators(device, now)
            for buffer, value in buffers:
                buffer.data.copy_(value)


def _generators(device: torch.device) -> list[Tensor]:
    on_device = (
        [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    )
    return [torch.get_rng_state(), *on_device]


def _set_generators(device: torch.device, states: list[Tensor]) -> None:
    torch.set_rng_state(states[0])
    for state in states[1:]:
        torch.get_device_module(device).set_rng_state(state, device)
