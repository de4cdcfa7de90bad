"""Random numbers that stay the same through a sequence.

A module inside a cell defines the hook `draw_once(uniform, *examples)`, and gets its result at
every step from `drawn(self, *examples)`. `uniform(like)` gives numbers in [0, 1) shaped like a
tensor. The hook may read weights, but of the examples only their shapes.
"""

from typing import Any

import torch
from torch import Tensor, nn

from rnnlab.compiler.noise import seeded_uniform
from rnnlab.nn.scope import scope


class Draws:
    """The results of one sequence's hooks. They follow from its seed, on any back end."""

    def __init__(self, seed: Tensor) -> None:
        self.seed = seed
        self.results: dict[nn.Module, Any] = {}
        self._count = 0

    def uniform(self, like: Tensor) -> Tensor:
        self._count += 1
        return seeded_uniform(self.seed, self._count, like.shape, like.dtype, like.device)


def drawn(module: Any, *examples: Tensor) -> Any:
    """This sequence's result of `module.draw_once`. Outside a `Recurrent`, a call is a sequence."""
    draws = scope.draws
    if draws is None:
        uniform = torch.rand_like if scope.stream is None else Draws(scope.stream.seed()).uniform
        return module.draw_once(uniform, *examples)
    if module not in draws.results:
        draws.results[module] = module.draw_once(draws.uniform, *examples)
    return draws.results[module]


def needs_seed(cell: nn.Module) -> bool:
    if cell.training and hasattr(type(cell), "draw_once"):
        return True
    return any(part is not None and needs_seed(part) for part in cell._modules.values())


def new_seed() -> Tensor:
    return torch.randint(2**62, (1,), device="cpu")
