"""Stochastic units, which learn by REINFORCE (Williams, 1992).

In training a sampler returns a sample, through which no gradient passes, and reports its
log-probability to the open `Tape`. In evaluation it returns its input. Each makes its sample from
noise that needs no state, so a cell that holds one still compiles.
"""

import math

import torch
from torch import Tensor, nn

from rnnlab.nn.scope import scope
from rnnlab.nn.tape import report


class Sampler(nn.Module):
    """A subclass defines `sample` and `log_prob`, both of the distribution's parameters."""

    def forward(self, x: Tensor, *more: Tensor) -> Tensor:
        if not self.training:
            return x
        sample = self.sample(x.detach(), *(parameter.detach() for parameter in more))
        if scope.tape is not None:
            term = self.log_prob(sample, x, *more).sum(dim=-1)
            term = term.flatten(2).sum(dim=2) if term.dim() > 2 else term
            report({"log_probs": [term.t() if scope.batch_first else term]})
        return sample

    def sample(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def log_prob(self, sample: Tensor, x: Tensor) -> Tensor:
        """The terms, along the last axis, of the sample's log-probability."""
        raise NotImplementedError


class NormalSampler(Sampler):
    """Draws around a mean, with the deviation `std` or with one given as a second input."""

    def __init__(self, std: float = 1.0) -> None:
        super().__init__()
        if not std > 0:
            raise ValueError(f"std must be positive, got {std}")
        self.std = std

    def sample(self, x: Tensor, std: Tensor | None = None) -> Tensor:
        return x + (self.std if std is None else std) * torch.randn_like(x)

    def log_prob(self, sample: Tensor, x: Tensor, std: Tensor | None = None) -> Tensor:
        z = (sample - x) / (self.std if std is None else std)
        log_std = math.log(self.std) if std is None else std.log()
        return -0.5 * z * z - log_std - 0.5 * math.log(2 * math.pi)


class BernoulliSampler(Sampler):
    """Draws ones and zeros from probabilities."""

    def sample(self, x: Tensor) -> Tensor:
        return (torch.rand_like(x) < x).to(x.dtype)

    def log_prob(self, sample: Tensor, x: Tensor) -> Tensor:
        return torch.where(sample > 0, x, 1 - x).log()


class CategoricalSampler(Sampler):
    """Draws a one-hot vector from probabilities along the last axis.

    As in Torch7, the log-probability is `log(p + 1e-8)`.
    """

    def sample(self, x: Tensor) -> Tensor:
        # Of independent exponential clocks with the rates `x`, each rings first with its share.
        speed = x / torch.empty_like(x).exponential_().clamp_min(torch.finfo(x.dtype).tiny)
        exact = torch.promote_types(x.dtype, torch.float32)
        position = torch.arange(1, x.shape[-1] + 1, dtype=exact, device=x.device)
        first = (speed == speed.amax(dim=-1, keepdim=True)) * position
        return (first == first.amax(dim=-1, keepdim=True)).to(x.dtype)  # One winner of any tie.

    def log_prob(self, sample: Tensor, x: Tensor) -> Tensor:
        return ((sample * x).sum(dim=-1, keepdim=True) + 1e-8).log()
