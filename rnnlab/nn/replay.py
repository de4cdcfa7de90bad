"""One call of a stream's model, made so that it can be made again."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from rnnlab.nn.draws import new_seed
from rnnlab.nn.parts import run_layer
from rnnlab.nn.scope import scoped
from rnnlab.nn.state import first_tensor
from rnnlab.nn.tape import Tape
from rnnlab.nn.window import CANNOT_REPLAY

# Copying more for every chunk would make a sparse table's step cost as much as the table.
MAX_COPIED_BUFFER = 1 << 16


class StreamCall:
    """Runs the model on a chunk. The recurrent layers inside ask it for their seeds and their cut.

    `seeds` are those of what is drawn once a sequence, in the order in which layers ask for them.
    """

    def __init__(self, model: nn.Module, steps: int, seeds: list[Tensor]) -> None:
        self.model = model
        self.steps = steps
        self.seeds = seeds
        self._seeds_before = len(seeds)
        self._asked = self.cut = 0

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
        if self.cut and len(first_tensor(x)) != self.steps:
            raise ValueError(
                f"`rho` cannot cut inside a chunk of {self.steps} steps, since one of the layers "
                f"sees {len(first_tensor(x))}; make `rho` a multiple of the chunks' length"
            )
        return self.cut


class RepeatableCall(StreamCall):
    """A call on flat tensors. A second one runs as the first did, and leaves no mark."""

    results: TreeSpec

    def __init__(self, model: nn.Module, steps: int, seeds: list[Tensor], inputs: TreeSpec) -> None:
        super().__init__(model, steps, seeds)
        self.inputs = inputs
        self._first: _Conditions | None = None
        self._large_buffers: list[tuple[Tensor, int]] = []

    def __call__(self, tensors: list[Any], cut: int) -> list[Tensor]:
        self.cut = cut
        state, (x, options) = self.inputs.unflatten(tensors)
        device, tape = tree_leaves(x)[0].device, Tape()
        with ExitStack() as stack:
            if self._first is not None:
                if any(buffer._version != version for buffer, version in self._large_buffers):
                    raise RuntimeError(CANNOT_REPLAY.format("a large buffer has changed since"))
                self.seeds = self.seeds[: self._seeds_before]
                stack.callback(_Conditions(self.model, device).restore)
                self._first.restore()
                stack.enter_context(torch.autocast(device.type, *self._first.autocast))
            elif self.steps > 1:  # Only a longer chunk can be cut.
                self._first = _Conditions(self.model, device)
            output, state = self.run(x, state[0] if state else None, options, tape)
        if self._first is not None:
            large = (b for b in self.model.buffers() if b.numel() > MAX_COPIED_BUFFER)
            self._large_buffers = [(buffer, buffer._version) for buffer in large]
        leaves, self.results = tree_flatten((state, output, tape.terms()))
        return leaves


class _Conditions:
    """All that a call depends on beside its inputs and the weights."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.autocast = (
            torch.get_autocast_dtype(device.type),
            torch.is_autocast_enabled(device.type),
        )
        self._modes = [(module, module.training) for module in model.modules()]
        self._buffers = [(b, b.clone()) for b in model.buffers() if b.numel() <= MAX_COPIED_BUFFER]
        self._generators = [(torch.set_rng_state, torch.get_rng_state())]
        if device.type != "cpu":
            owner = torch.get_device_module(device)
            restore = partial(owner.set_rng_state, device=device)
            self._generators.append((restore, owner.get_rng_state(device)))

    def restore(self) -> None:
        for module, training in self._modes:
            module.training = training
        for buffer, value in self._buffers:
            buffer.data.copy_(value)
        for restore, state in self._generators:
            restore(state)
