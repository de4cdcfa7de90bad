"""A classifier that sees an image through a few small windows, and chooses where they lie."""

import math
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, grid_sample

from rnnlab.nn.cells.base import Cell, State, check_sizes
from rnnlab.nn.recurrent import Recurrent
from rnnlab.nn.samplers import NormalSampler

Images = Float[Tensor, "batch channels height width"]

_PRIME, _MULTIPLIER = 2**31 - 1, 48271  # Of the generator MINSTD: products fit in int64.


class GlimpseSensor(nn.Module):
    """`scales` square patches around a location, each twice as wide as the last, and all
    averaged down to `size` by `size` values. `size` defaults to a quarter of the shorter side.

    A location is `(x, y)`, from -1 to 1 between the image's edges. Pixels are interpolated, and
    zero outside the image.

    >>> GlimpseSensor(size=2)(torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.5, -0.5]]))
    tensor([[2., 3., 6., 7.]])
    """

    def __init__(self, size: int | None = None, scales: int = 1) -> None:
        super().__init__()
        check_sizes(size=1 if size is None else size, scales=scales)
        self.size, self.scales = size, scales

    def sides(self, height: int, width: int) -> list[int]:
        """Of the patches, in pixels."""
        size = self.size or math.ceil(min(height, width) / 4)
        sides = [size * 2**scale for scale in range(min(self.scales, 32))]
        if sides[-1] > 4 * max(height, width):
            raise ValueError(
                f"the widest patch is over 4 times the size of a {height}x{width} image; "
                "lower `size` or `scales`"
            )
        return sides

    def forward(self, images: Images, location: Float[Tensor, "batch 2"]) -> Tensor:
        height, width = images.shape[2:]
        patches = []
        for scale, side in enumerate(self.sides(height, width)):
            offsets = torch.arange(1 - side, side, 2, dtype=images.dtype, device=images.device)
            grid = torch.stack(torch.meshgrid(offsets / width, offsets / height, indexing="xy"), 2)
            patch = grid_sample(images, location[:, None, None] + grid, align_corners=False)
            patches.append((avg_pool2d(patch, 2**scale) if scale else patch).flatten(1))
        return torch.cat(patches, dim=1)


class _Look(Cell):
    """One glimpse. The state is where to aim next, and the core's."""

    def __init__(
        self, sensor: nn.Module, features: nn.Module, core: Cell, locator: nn.Module, std: float
    ) -> None:
        super().__init__()
        self.sensor, self.features, self.core, self.locator = sensor, features, core, locator
        self.sampler = NormalSampler(std)
        self.first = nn.Parameter(torch.zeros(2))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.first)

    def initial_state(self, batch_size: int) -> State:
        return self.first.tanh().repeat(batch_size, 1), self.core.initial_state(batch_size)

    def forward(self, x: Any, state: State) -> tuple[Any, State]:
        (images, *given), (aim, inner) = x, state
        location = given[0] if given else self.sampler(aim).detach()
        seen = torch.cat([self.sensor(images, location), location], dim=1)
        output, inner = self.core(self.features(seen), inner)
        # REINFORCE's noisy gradient stays out of the core, which the labels train.
        aim = self.locator(output.detach()).tanh()
        if aim.shape[1:] != (2,):
            raise ValueError(f"`locator` must have output_size 2, got {aim.shape[-1]}")
        return (output, location), (aim, inner)


class GlimpseNetwork(nn.Module):
    """The recurrent attention model of Mnih et al. (2014), from images to logits.

    At each of `glimpses` steps, `features` reads the sensor's patches and their location, the cell
    `core` takes that in, and `locator` aims the next glimpse. `head` classifies the last output.
    In training a location is drawn around its aim with the deviation `std`, and reported to the
    open `Tape`. In evaluation the aim is the location.

    With `random_glimpses`, locations are instead uniform wherever the smallest patch lies wholly in
    the image. In evaluation they come from a hash of the pixels, and so are the same in any batch.
    """

    def __init__(
        self,
        features: nn.Module,
        core: Cell,
        locator: nn.Module,
        head: nn.Module,
        sensor: GlimpseSensor | None = None,
        glimpses: int = 4,
        std: float = 0.1,
        random_glimpses: bool = False,
    ) -> None:
        super().__init__()
        check_sizes(glimpses=glimpses)
        self.glimpses, self.random_glimpses = glimpses, random_glimpses
        self.loop = Recurrent(_Look(sensor or GlimpseSensor(), features, core, locator, std))
        self.head = head
        if random_glimpses:  # Nothing trains these then.
            for weight in (self.loop.cell.first, *locator.parameters()):
                weight.requires_grad_(False)

    @property
    def sensor(self) -> Any:
        return self.loop.cell.sensor

    def forward(self, images: Images) -> Float[Tensor, "batch classes"]:
        return self.look(images)[0]

    def look(self, images: Images) -> tuple[Tensor, Float[Tensor, "glimpses batch 2"]]:
        """The logits, and where each glimpse lay."""
        inputs = [images.expand(self.glimpses, *images.shape)]
        if self.random_glimpses:
            side = self.sensor.sides(*images.shape[2:])[0]
            reach = images.new_tensor([max(0, 1 - side / images.shape[axis]) for axis in (3, 2)])
            inputs.append((2 * self._uniform(images) - 1) * reach)
        (outputs, locations), _ = self.loop(tuple(inputs))
        return self.head(outputs[-1]), locations

    def _uniform(self, images: Images) -> Tensor:
        if self.training:
            return torch.rand_like(images.new_empty(self.glimpses, images.shape[0], 2))
        # In whole numbers, since a sum of floats may round differently in another batch.
        pixels = (images.flatten(1).float() * 4096).long() % _PRIME
        weights = torch.arange(1, pixels.shape[1] + 1, device=images.device) * _MULTIPLIER % _PRIME
        key = (pixels * (weights * weights % _PRIME) % _PRIME).sum(dim=1) % _PRIME
        draws = [key := (key * _MULTIPLIER + 1) % _PRIME for _ in range(2 * self.glimpses)]
        uniform = torch.stack(draws).unflatten(0, (-1, 2)).transpose(1, 2) / _PRIME
        return uniform.to(images.dtype)
