"""The loss that the tasks with a class at every step share."""

from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cross_entropy

from rnnlab.data import PADDING


def step_losses(logits: Tensor, targets: Tensor) -> Float[Tensor, "time batch"]:
    """The cross-entropy of each step; zero where the target is `PADDING`."""
    flat = logits.flatten(0, 1), targets.flatten()
    return cross_entropy(*flat, ignore_index=PADDING, reduction="none").view_as(targets)
