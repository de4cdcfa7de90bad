"""Random numbers as a pure operation of a seed, so that a trace sees that they need no step."""

from collections.abc import Sequence

import torch
from torch import Tensor

_library = torch.library.Library("rnnlab_noise", "DEF")
_library.define(
    "seeded_uniform(Tensor seed, int stream, int[] size, ScalarType dtype, Device device) -> Tensor"
)


def _draw(
    seed: Tensor, stream: int, size: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    generator = torch.Generator(device).manual_seed(int(seed[0]) + stream)
    return torch.rand(size, generator=generator, dtype=dtype, device=device)


_library.impl("seeded_uniform", _draw, "CompositeExplicitAutograd")
seeded_uniform = torch.ops.rnnlab_noise.seeded_uniform
