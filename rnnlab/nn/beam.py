"""Beam search, for a batch of sequences at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rnnlab.nn.cells.base import State, check_sizes


class Decoded(NamedTuple):
    tokens: list[list[int]]
    """Each row's best sequence, without its end."""
    log_probs: Float[Tensor, " batch"]
    """Of those sequences, with their ends."""
    cut_short: Bool[Tensor, " batch"]
    """Where the limit on length ended a sequence that would have gone on."""


@torch.no_grad()
def beam_search(
    step: Callable[[Tensor, State, Any], tuple[Tensor, State]],
    state: State,
    memory: Any,
    limits: Int[Tensor, " batch"],
    start: int,
    end: int,
    beam_size: int = 1,
    length_penalty: float = 0.0,
    banned: Sequence[int] = (),
) -> Decoded:
    """The likeliest sequence that a beam finds for each row. A beam of one is greedy decoding.

    `step(tokens, state, memory)` returns `(logits, next state)`; the tensors of `state` and of the
    unchanging `memory` have the batch first. A row has at most `limits[row]` tokens before `end`,
    and none of `banned`. Sequences rank by `log P / length ** length_penalty`, the end counted.
    A finished one keeps its place until better ones displace it, so rows do not affect each other.

    >>> chances = torch.tensor([[0, 0.6, 0.4], [0.5, 0.3, 0.2], [0.9, 0.1, 0]])
    >>> def step(tokens, state, memory):
    ...     return chances[tokens].log(), state
    >>> [beam_search(step, (), None, torch.tensor([5]), 0, 0, size).tokens for size in (1, 2)]
    [[[1]], [[2]]]
    """
    check_sizes(beam_size=beam_size)
    rows = torch.arange(len(limits), device=limits.device)[:, None]
    state, memory = _pick((state, memory), rows.repeat_interleave(beam_size))
    # All of these are [batch, beam], best first. At the start, only one place is taken.
    tokens = rows.new_full((len(rows), beam_size), start)
    totals = torch.full_like(tokens, -math.inf, dtype=torch.float32)
    totals[:, 0] = 0
    lengths, done, cut_short = torch.zeros_like(tokens), totals.isinf(), totals.isnan()
    history = tokens.new_empty(*tokens.shape, 0)
    # Without a penalty a rank can only fall, so nothing overtakes a finished leader.
    while not (done if length_penalty else done[:, 0]).all():
        logits, state = step(tokens.flatten(), state, memory)
        log_probs = logits.log_softmax(dim=1, dtype=torch.promote_types(logits.dtype, totals.dtype))
        log_probs = log_probs.view(*tokens.shape, -1)
        log_probs[..., list(banned)] = -math.inf
        at_limit = (history.shape[2] >= limits)[:, None] & ~done
        cut_short |= at_limit & (log_probs.argmax(dim=2) != end)
        ending = log_probs[..., end].where(~done, 0)
        log_probs.masked_fill_((done | at_limit)[..., None], -math.inf)[..., end] = ending

        # Each sequence's best few first: rounding in the sum then cannot make a tie among them.
        log_probs, choices = log_probs.topk(min(beam_size, log_probs.shape[2]), dim=2)
        lengths = lengths + ~done
        candidates = totals[..., None] + log_probs
        ranks = candidates / lengths.clamp_min(1)[..., None] ** length_penalty
        best = ranks.flatten(1).argsort(dim=1, descending=True, stable=True)[:, :beam_size]
        parents = best // choices.shape[2]
        tokens, totals = choices.flatten(1)[rows, best], candidates.flatten(1)[rows, best]
        lengths, cut_short = lengths[rows, parents], cut_short[rows, parents]
        done = (tokens == end) | ~totals.isfinite()
        history = torch.cat([history[rows, parents], tokens[..., None]], dim=2)
        if beam_size > 1:
            state = _pick(state, (rows * beam_size + parents).flatten())
    found = zip(history[:, 0].tolist(), lengths[:, 0].tolist(), strict=True)
    return Decoded([row[: length - 1] for row, length in found], totals[:, 0], cut_short[:, 0])


def _pick(tree: Any, rows: Tensor) -> Any:
    return tree_map_only(Tensor, lambda leaf: leaf[rows], tree)
