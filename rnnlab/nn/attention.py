"""Attention over an encoded sequence, for all the steps of a decoder at once."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from rnnlab.nn.cells.base import optionally


class Memory(NamedTuple):
    """An encoded sequence, ready to attend to. As in a state, the batch is on the first axis."""

    keys: Float[Tensor, "batch source key"]
    values: Float[Tensor, "batch source value"]
    mask: Bool[Tensor, "batch source"]


class Attention(nn.Module):
    """Appends to each step's features a weighted mean of the encoder's outputs.

    The weights are the softmax, over a row's real steps, of `q · k / √width` (Luong et al., 2015),
    or with `score` of `score(tanh(q + k))` (Bahdanau et al., 2015). `query` and `key` make `q`
    and `k` from the decoder's and the encoder's outputs; without them, the outputs serve.

    >>> attention = Attention(query=nn.Linear(4, 6))
    >>> memory = attention.remember(torch.ones(7, 2, 6))
    >>> attention(torch.ones(3, 2, 4), memory).shape
    torch.Size([3, 2, 10])
    """

    def __init__(
        self,
        query: nn.Module | None = None,
        key: nn.Module | None = None,
        score: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.query, self.key, self.score = query, key, score

    def remember(
        self,
        encoded: Float[Tensor, "source batch value"],
        mask: Bool[Tensor, "source batch"] | None = None,
    ) -> Memory:
        """The work that is done once a sequence."""
        real = torch.ones_like(encoded[..., 0], dtype=torch.bool) if mask is None else mask
        encoded = encoded.where(real[..., None], 0)  # A NaN there would survive a weight of zero.
        keys = optionally(self.key, encoded)
        return Memory(keys.transpose(0, 1), encoded.transpose(0, 1), real.t())

    def weights(
        self, x: Float[Tensor, "time batch features"], memory: Memory
    ) -> Float[Tensor, "batch time source"]:
        queries, keys = optionally(self.query, x).transpose(0, 1), memory.keys
        if queries.shape[2] != keys.shape[2]:
            raise ValueError(
                f"queries are {queries.shape[2]} wide and keys {keys.shape[2]}; give `query` "
                "or `key` a linear layer that makes them equal"
            )
        if self.score is None:
            scores = queries @ keys.transpose(1, 2) / math.sqrt(keys.shape[2])
        else:
            scores = self.score(torch.tanh(queries[:, :, None] + keys[:, None]))
            if scores.shape[3] != 1:
                raise ValueError(f"`score` must have output_size 1, got {scores.shape[3]}")
            scores = scores[..., 0]
        # Not -inf, which would give NaN for a row with no real step.
        return scores.where(memory.mask[:, None], torch.finfo(scores.dtype).min).softmax(dim=2)

    def forward(self, x: Float[Tensor, "time batch features"], memory: Memory) -> Tensor:
        context = self.weights(x, memory) @ memory.values
        return torch.cat([x, context.transpose(0, 1)], dim=2)
