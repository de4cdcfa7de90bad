"""Beam search, for a batch of sequences at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rnnlab.compiler.trees import map_tensors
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
    rows = torch.arange(len(limits), device=limits.device)
    state, memory = _pick((state, memory), rows.repeat_interleave(beam_size))
    firsts, barred = rows[:, None] * beam_size, rows.new_tensor(list(banned))
    # All of these are [batch, beam], best first. At the start, only one place is taken.
    tokens = rows.new_full((len(rows), beam_size), start)
    totals = torch.full_like(tokens, -math.inf, dtype=torch.float32)
    totals[:, 0] = 0
    lengths, done, cut_short = torch.zeros_like(tokens), totals.isinf(), totals.isnan()
    history: list[tuple[Tensor, Tensor]] = []
    shortest = min(limits.tolist(), default=0)
    while True:
        flags = done.flatten().tolist()
        # Without a penalty a rank can only fall, so nothing overtakes a finished leader.
        if all(flags if length_penalty else flags[::beam_size]):
            break
        logits, state = step(tokens.flatten(), state, memory)
        log_probs = logits.log_softmax(dim=1, dtype=torch.promote_types(logits.dtype, totals.dtype))
        log_probs = log_probs.view(*tokens.shape, -1)
        if len(banned):
            log_probs.index_fill_(2, barred, -math.inf)
        # Each sequence's best few first: rounding in the sum then cannot make a tie among them.
        gains, choices = log_probs.topk(min(beam_size, log_probs.shape[2]), dim=2)
        if len(history) >= shortest or any(flags):
            at_limit = (len(history) >= limits)[:, None] & ~done
            cut_short = cut_short | (at_limit & (choices[..., 0] != end))
            ends = (done | at_limit)[..., None]
            only_end = torch.full_like(gains, -math.inf)
            only_end[..., 0] = log_probs[..., end].masked_fill(done, 0)
            gains, choices = only_end.where(ends, gains), choices.masked_fill(ends, end)
        lengths = lengths + ~done
        candidates, parents = totals[..., None] + gains, firsts
        if beam_size > 1:
            ranks = candidates
            if length_penalty:
                ranks = candidates / lengths.clamp_min(1)[..., None] ** length_penalty
            best = ranks.flatten(1).argsort(dim=1, descending=True, stable=True)[:, :beam_size]
            candidates, choices = (x.flatten(1).gather(1, best) for x in (candidates, choices))
            parents = firsts + best // gains.shape[2]
            lengths, cut_short = lengths.take(parents), cut_short.take(parents)
            state = _pick(state, parents.flatten())
        tokens, totals = choices.flatten(1), candidates.flatten(1)
        done = (tokens == end) | ~(totals > -math.inf)
        history.append((tokens, parents))
    found = zip(_leaders(history, firsts), lengths[:, 0].tolist(), strict=True)
    return Decoded([row[: length - 1] for row, length in found], totals[:, 0], cut_short[:, 0])


def _leaders(history: list[tuple[Tensor, Tensor]], places: Tensor) -> list[list[int]]:
    """The sequences that end in `places`, from each step's tokens and the places before them."""
    steps = [places[:, :0]]
    for tokens, parents in reversed(history):
        steps.append(tokens.take(places))
        places = parents.take(places)
    return torch.cat(steps[::-1], dim=1).tolist()


def _pick(tree: Any, rows: Tensor) -> Any:
    return map_tensors(lambda leaf: leaf.index_select(0, rows), tree)
