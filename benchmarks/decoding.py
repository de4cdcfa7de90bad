"""Sampling and beam search, beside the same written by hand on `torch.nn`."""

import math
from functools import partial

import torch
from timing import RACE_COLUMNS, print_header, race, run_tables

from rnnlab import nn
from rnnlab.data.vocabulary import tokenize
from rnnlab.nn.beam import beam_search
from rnnlab.run.assemble import prepare
from rnnlab.run.compose import Experiment

LENGTH = 200


@torch.no_grad()
def sampling() -> None:
    print_header(f"{LENGTH} tokens", *RACE_COLUMNS)
    for words in ["char_lm"], ["word_lm", "task.tie_weights=false"]:
        task = prepare(Experiment(words[0], words[1:]).config())[0].eval()
        embed, head, vocabulary = (
            task.model.layers[0],
            task.model.layers[-1].module,
            task.vocabulary,
        )
        cells = [cell for cell in task.modules() if isinstance(cell, nn.LSTMCell)]
        stock = [torch.nn.LSTMCell(cell.input_size, cell.hidden_size) for cell in cells]
        for theirs, ours in zip(stock, cells, strict=True):
            theirs.load_state_dict(ours.state_dict())

        def by_hand(
            embed=embed, head=head, vocabulary=vocabulary, stock=stock, greedy=False
        ) -> str:
            generator, states, tokens = torch.Generator().manual_seed(0), [None] * len(stock), []
            token = vocabulary.encode(tokenize("", vocabulary.level))
            for _ in range(LENGTH):
                x = embed(token)
                for i, cell in enumerate(stock):
                    x, _ = states[i] = cell(x, states[i])
                logits = head(x)[0]
                logits[vocabulary.unknown] = -math.inf
                if greedy:
                    token = logits.argmax(0, keepdim=True)
                else:
                    token = torch.multinomial((logits / 0.8).softmax(0), 1, generator=generator)
                tokens.append(int(token))
            return vocabulary.extend("", tokens)

        generate = partial(task.generate, length=LENGTH)
        assert generate(temperature=0) == by_hand(greedy=True), "the likeliest texts differ"
        race(f"`{words[0]}`", {"rnnlab": generate, "by hand": by_hand}, check=False)


def beam_by_hand(step, state: torch.Tensor, length: int, size: int) -> list:
    """For outputs of one fixed length, so it has no finished sequences to keep."""
    rows = torch.arange(len(state))[:, None]
    totals = torch.full((len(state), size), -math.inf).index_fill(1, torch.tensor(0), 0)
    state, tokens = state.repeat_interleave(size, 0), torch.ones(len(state), size, dtype=int)
    history = tokens.new_empty(*tokens.shape, 0)
    for _ in range(length):
        logits, state = step(tokens.flatten(), state)
        candidates = totals[..., None] + logits.log_softmax(1).view(*tokens.shape, -1)
        totals, best = candidates.flatten(1).topk(size)
        parents, tokens = best // logits.shape[1], best % logits.shape[1]
        history = torch.cat([history[rows, parents], tokens[..., None]], 2)
        state = state[(rows * size + parents).flatten()]
    return [history[:, 0, : length // 2]]


@torch.no_grad()
def beam() -> None:
    """A GRU of 128 units writes 30 tokens; the first halves of the outputs must agree."""
    print_header("Sequences, beam, vocabulary", *RACE_COLUMNS)
    for batch, size, words in (1, 1, 50), (1, 5, 5000), (64, 1, 5000), (64, 5, 50), (64, 5, 5000):
        embed, head = torch.nn.Embedding(words, 64), torch.nn.Linear(128, words)
        stock, layer = torch.nn.GRUCell(64, 128), nn.Recurrent(nn.GRUCell(64, 128))
        layer.cell.load_state_dict(stock.state_dict())
        head.weight *= 20  # as sure of itself as a trained model
        head.bias[0] = -100  # which never ends
        start, limits = torch.randn(batch, 128), torch.full((batch,), 29)

        def ours(token, state, memory, embed=embed, head=head, layer=layer):
            y, state = layer(embed(token[None]), state)
            return head(y[0]), state

        def theirs(token, state, embed=embed, head=head, stock=stock):
            return head(state := stock(embed(token), state)), state

        def search(start=start, limits=limits, size=size, ours=ours) -> list:
            return [[row[:15] for row in beam_search(ours, start, None, limits, 1, 0, size).tokens]]

        rivals = {"rnnlab": search, "by hand": partial(beam_by_hand, theirs, start, 30, size)}
        same = (torch.tensor(search()[0]) == rivals["by hand"]()[0]).all(1).float().mean()
        assert same > 0.9, "the outputs differ"
        race(f"{batch}, {size}, {words:,}", rivals, check=False)


if __name__ == "__main__":
    run_tables(__doc__, sampling, beam)
