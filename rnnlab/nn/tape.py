"""The terms that layers add to a loss: log-probabilities of samples, and penalties."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor

from rnnlab.nn.scope import scope, scoped

Terms = Mapping[str, Sequence[Tensor]]


class Tape:
    """Collects, while it is open, what samplers and stabilisers report from any depth of a model.

    Each term is `[time, batch]`, or `[batch]` if it belongs to no step. Nothing is kept on the
    modules, so a cell that reports terms still compiles, and a model still copies.

    >>> from rnnlab.nn import BernoulliSampler
    >>> probabilities = torch.full((5, 3, 2), 0.5, requires_grad=True)
    >>> with Tape() as tape:
    ...     actions = BernoulliSampler()(probabilities)
    >>> tape.reinforce(actions.sum(dim=(0, 2))).backward()
    """

    def __init__(self) -> None:
        self.log_probs: list[Tensor] = []
        self.penalties: list[Tensor] = []

    def __enter__(self) -> Self:
        self._outer, scope.tape = scope.tape, self
        return self

    def __exit__(self, *_: Any) -> None:
        scope.tape = self._outer

    def terms(self, change: Callable[[Tensor], Tensor] = lambda term: term) -> Terms:
        """The kinds of term that were reported, with `change` applied to each."""
        kinds = {"log_probs": self.log_probs, "penalties": self.penalties}
        return {kind: list(map(change, terms)) for kind, terms in kinds.items() if terms}

    def penalty(self) -> Tensor | float:
        """The penalties, summed over time and averaged over the batch."""
        return sum((term.mean(dim=-1).sum() for term in self.penalties), 0.0)

    def reinforce(self, reward: Tensor) -> Tensor:
        """The REINFORCE loss `-Σ reward * log P(sample)`, summed over steps and rows.

        `reward` is `[batch]` for whole sequences, or `[k, batch]` for the last `k` steps. Subtract
        any baseline first; no gradient reaches the reward.
        """
        if not self.log_probs:
            raise RuntimeError(
                "Nothing was sampled: no sampler ran in training mode while the tape was open. "
                "The samples of a Stateful are rewarded by its own `reinforce`."
            )
        losses = []
        for term in self.log_probs:
            per_step = reward.dim() == 2 == term.dim() and 0 < len(reward) <= len(term)
            if reward.shape[-1:] != term.shape[-1:] or not (per_step or reward.dim() == 1):
                raise ValueError(
                    f"The samples are {list(term.shape)}, so the reward must be [batch] or, for "
                    f"the last k of their steps, [k, batch]; got {list(reward.shape)}"
                )
            losses.append((reward.detach() * (term[-len(reward) :] if per_step else term)).sum())
        return -torch.stack(losses).sum()


def report(terms: Terms) -> None:
    """Adds terms to the open tape, if there is one."""
    for kind, tensors in terms.items() if scope.tape is not None else ():
        getattr(scope.tape, kind).extend(tensors)


def rearranged(change: Callable[[Tensor], Tensor]) -> AbstractContextManager[None]:
    """For a layer that shows its parts the steps in another shape: `change` puts terms back."""
    return nullcontext() if scope.tape is None else _rearranged(change)


@contextmanager
def _rearranged(change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    with Tape() as inner, scoped(batch_first=False):
        yield
    report(inner.terms(change))


def per_row(term: Tensor) -> Tensor:
    """One step's term as `[batch]`: a row may hold several samples."""
    return term if term.dim() == 1 else term.flatten(1).sum(dim=1)
