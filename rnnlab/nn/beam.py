"""Beam search, for a batch of sequences at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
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
@np.errstate(over="ignore", invalid="ignore")  # Logits may be masked with huge numbers.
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
    device, rows = limits.device, np.arange(len(limits))
    state, memory = _pick((state, memory), rows.repeat(beam_size), device)
    firsts, barred = rows[:, None] * beam_size, limits.new_tensor(list(banned), dtype=torch.int64)
    # NumPy keeps the books, in a third of PyTorch's time. All are [batch, beam], best first.
    tokens = np.full((len(rows), beam_size), start, np.int64)
    totals = np.full(tokens.shape, -math.inf, np.float32)
    totals[:, 0] = 0  # At the start, only one place is taken.
    lengths, done, cut_short = np.zeros_like(tokens), np.isinf(totals), np.isnan(totals)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    longest = limits.numpy(force=True)[:, None]
    # Without a penalty a rank can only fall, so nothing overtakes a finished leader.
    while not (done if length_penalty else done[:, 0]).all():
        logits, state = step(torch.from_numpy(tokens.ravel()).to(device), state, memory)
        log_probs = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
        if len(banned):
            log_probs.index_fill_(1, barred, -math.inf)
        # Each sequence's best few first: rounding in the sum then cannot make a tie among them.
        best_few = log_probs.topk(min(beam_size, log_probs.shape[1]))
        gains, choices = (x.cpu().numpy().reshape(*tokens.shape, -1) for x in best_few)
        if (ends := done | (len(history) >= longest)).any():
            cut_short = cut_short | (ends & ~done & (choices[..., 0] != end))
            ending = log_probs[:, end].cpu().numpy().reshape(tokens.shape)
            gains[ends], choices[ends] = -math.inf, end
            gains[ends, 0] = np.where(done, 0, ending)[ends]
        lengths = lengths + ~done
        candidates, parents = totals[..., None] + gains, firsts
        if beam_size > 1:
            ranks = candidates
            if length_penalty:
                ranks = (
                    candidates / lengths.clip(1)[..., None].astype(ranks.dtype) ** length_penalty
                )
            order = np.fmax(-ranks, -math.inf).reshape(len(rows), -1)  # A NaN comes first.
            best = firsts * gains.shape[2] + order.argsort(axis=1, kind="stable")[:, :beam_size]
            candidates, choices = candidates.take(best), choices.take(best)
            parents = best // gains.shape[2]
            lengths, cut_short = lengths.take(parents), cut_short.take(parents)
            state = _pick(state, parents.ravel(), device)
        tokens, totals = choices.reshape(tokens.shape), candidates.reshape(tokens.shape)
        done = (tokens == end) | ~(totals > -math.inf)
        history.append((tokens, parents))
    found = zip(_leaders(history, firsts), lengths[:, 0].tolist(), strict=True)
    leaders = (torch.tensor(x[:, 0], device=device) for x in (totals, cut_short))
    return Decoded([row[: length - 1] for row, length in found], *leaders)


def _leaders(history: list[tuple[np.ndarray, np.ndarray]], places: np.ndarray) -> list[list[int]]:
    """The sequences that end in `places`, from each step's tokens and the places before them."""
    steps = [places[:, :0]]
    for tokens, parents in reversed(history):
        steps.append(tokens.take(places))
        places = parents.take(places)
    return np.concatenate(steps[::-1], axis=1).tolist()


def _pick(tree: Any, rows: np.ndarray, device: torch.device) -> Any:
    index = torch.from_numpy(rows).to(device)
    return map_tensors(lambda leaf: leaf.index_select(0, index), tree)
