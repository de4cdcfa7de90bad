import math
from itertools import product

import pytest
import torch

from rnnlab import nn
from rnnlab.nn.attention import Attention
from rnnlab.nn.beam import beam_search
from rnnlab.nn.encoder_decoder import EncoderDecoder

UNKNOWN, END, SIZE = 0, 1, 5
LENGTHS = [5, 1, 3, 2, 4, 5]


@pytest.fixture
def model():
    """Chaotic, so that every choice rests on the state, and greedy ones are often not the best."""

    def reader(cell):
        return nn.Sequential([torch.nn.Embedding(SIZE, 3), nn.Recurrent(cell, "eager")])

    parts = reader(nn.LSTMCell(3, 16)), reader(nn.RNNCell(3, 16)), torch.nn.Linear(32, SIZE)
    model = nn.initialize(EncoderDecoder(*parts, Attention()), {"*": "normal(0, 0.6)", "bias*": 0})
    return model.double().eval().requires_grad_(False)


@pytest.fixture
def source():
    return torch.randint(SIZE, (max(LENGTHS), len(LENGTHS)))


def search(model, source, lengths, limits, **options):
    encoded = model.encode(source, nn.mask_from_lengths(lengths, len(source)))
    limits = torch.tensor(limits)
    return beam_search(model.step, *encoded, limits, END, END, banned=[UNKNOWN], **options)


def log_prob(model, row, tokens):
    """By one pass over the whole sequence, which shares no state with the search."""
    logits = model(row[:, None], torch.tensor([END, *tokens])[:, None])[:, 0]
    return float(logits.log_softmax(1)[range(len(logits)), [*tokens, END]].sum())


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_wide_beam_finds_what_brute_force_finds(model, source, length_penalty):
    limits = [3, 3, 2, 3, 0, 3]
    found = search(model, source, LENGTHS, limits, beam_size=40, length_penalty=length_penalty)
    for row, (length, limit) in enumerate(zip(LENGTHS, limits, strict=True)):
        every = (c for n in range(limit + 1) for c in product(range(2, SIZE), repeat=n))
        scores = {c: log_prob(model, source[:length, row], c) for c in every}
        best = max(scores, key=lambda c: scores[c] / (len(c) + 1) ** length_penalty)
        assert found.tokens[row] == list(best)
        assert found.log_probs[row] == pytest.approx(scores[best])
    assert found.tokens != search(model, source, LENGTHS, limits).tokens


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_beam_of_one_is_greedy(model, source, length_penalty):
    found = search(model, source, LENGTHS, [6] * 6, length_penalty=length_penalty)
    for row, length in enumerate(LENGTHS):
        tokens = [END]
        while len(tokens) == 1 or (tokens[-1] != END and len(tokens) < 8):
            logits = model(source[:length, row, None], torch.tensor(tokens)[:, None])[-1, 0]
            tokens.append(1 + int(logits[1:].argmax()))
        assert found.tokens[row] == tokens[1:-1]
        assert found.cut_short[row] == (tokens[-1] != END)
    assert 0 < found.cut_short.sum() < len(LENGTHS)


@pytest.mark.parametrize(("beam_size", "length_penalty"), [(1, 0), (3, 0), (3, 1)])
def test_a_row_decodes_as_it_would_alone(model, source, beam_size, length_penalty):
    options, limits = {"beam_size": beam_size, "length_penalty": length_penalty}, [9, 2, 5, 7, 1, 4]
    together = search(model, source, LENGTHS, limits, **options)
    for row, (length, limit) in enumerate(zip(LENGTHS, limits, strict=True)):
        alone = search(model, source[:length, row, None], [length], [limit], **options)
        assert alone.tokens == [together.tokens[row]]
        torch.testing.assert_close(alone.log_probs[0], together.log_probs[row])


def test_a_banned_token_is_not_written_however_likely(model, source):
    model.head.bias[UNKNOWN] = 50
    for beam_size in (1, 8):
        found = search(model, source, LENGTHS, [4] * 6, beam_size=beam_size, length_penalty=1)
        assert any(found.tokens) and not any(UNKNOWN in row for row in found.tokens)


def test_nan_ends_the_search_and_shows_in_the_score(model, source):
    model.head.bias[2] = math.nan
    assert search(model, source, LENGTHS, [10**9] * 6, beam_size=2).log_probs.isnan().all()
