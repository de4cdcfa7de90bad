import pytest
import torch
from torch.nn import Embedding, Linear
from torch.nn.functional import scaled_dot_product_attention

from rnnlab import nn, registry
from rnnlab.nn.attention import Attention
from rnnlab.nn.encoder_decoder import EncoderDecoder


def recurrent(kind, width=4, **options):
    return {"type": "recurrent", "cell": {"type": kind, "hidden_size": width, **options}}


def linear(width):
    return {"type": "linear", "output_size": width}


def stack(**cells):
    parts = {name: recurrent(name, width)["cell"] for name, width in cells.items()}
    return {"type": "recurrent", "cell": {"type": "multi_rnn_cell", "cells": parts}}


LAYERS = {
    **{kind: recurrent(kind) for kind in ("rnn", "gru", "min_gru", "mufuru", "slstm")},
    "projected": recurrent("lstm", 5, projection_size=3),
    "stack": stack(lstm=6, gru=3),
    "learned": recurrent("gru") | {"learn_initial_state": True},
    "graph": {
        "type": "recurrent",
        "cell": {
            "type": "graph_cell",
            "state": {"h": 3, "sum": 3},
            "layers": {"f": linear(3)},
            "nodes": {"new": "tanh(f(concat(x, h, sum)))", "total": "sum + new"},
            "next": {"h": "new", "sum": "total"},
            "outputs": "new",
        },
    },
}
BOTH_WAYS = {"type": "bidirectional", "forward_layer": stack(gru=2, lstm=3)}
DOT = {"type": "attention", "query": linear(3), "key": linear(3)}
SOURCE_LENGTHS, LENGTHS = [5, 2, 1], [2, 4, 3]


def build(encoder, decoder, **options):
    def reader(layer):
        layers = {"embed": {"type": "embedding", "output_size": 3}, "rnn": layer}
        return {"type": "sequential", "layers": {k: v for k, v in layers.items() if v}}

    spec = {"type": "encoder_decoder", "encoder": reader(encoder), "decoder": reader(decoder)}
    sizes = registry.Sizes((torch.full((4, 2), 6), torch.full((3, 2), 8)), output_size=9)
    model = registry.build_model(spec | {"head": {"type": "linear"}, **options}, sizes)
    nn.set_backend(model, "eager")
    return model.double()


def batch():
    masks = nn.mask_from_lengths(SOURCE_LENGTHS, 5), nn.mask_from_lengths(LENGTHS, 4)
    return torch.randint(7, (5, 3)), torch.randint(9, (4, 3)), *masks


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("other", [None, BOTH_WAYS], ids=["itself", "bidirectional"])
def test_any_state_is_handed_over(name, other):
    """With no attention, the state is the only way from the source to the logits."""
    model = build(other or LAYERS[name], LAYERS[name])
    assert model.bridge.kind == ("learned" if other else "copy")
    model(*batch()).square().sum().backward()
    assert all(weight.grad.any() for weight in model.encoder.parameters())


def test_a_copied_state_gives_what_torchs_layers_give():
    first, second = torch.nn.LSTM(3, 4, 2), torch.nn.LSTM(3, 4, 2)
    embed, head = Embedding(9, 3), Linear(4, 9)
    sides = (nn.Sequential([embed, nn.Recurrent.from_torch(r, "eager")]) for r in (first, second))
    source, previous, *_ = batch()
    expected = head(second(embed(previous), first(embed(source))[1])[0])
    torch.testing.assert_close(EncoderDecoder(*sides, head)(source, previous), expected)


@pytest.mark.parametrize("attention", [None, DOT, DOT | {"score": linear(1)}])
def test_steps_of_one_row_alone_give_the_logits_of_the_padded_batch(attention):
    model, inputs = build(BOTH_WAYS, LAYERS["stack"], attention=attention), batch()
    logits, (encode, step) = model(*inputs), model.halves()
    for row, (source_length, length) in enumerate(zip(SOURCE_LENGTHS, LENGTHS, strict=True)):
        state, memory = encode(inputs[0][:source_length, row, None])
        for time in range(length):
            alone, state = step(inputs[1][time, row, None], state, memory)
            torch.testing.assert_close(alone[0], logits[time, row])


def test_attention_is_torchs_and_ignores_what_padding_holds():
    attention, x, encoded = Attention(key=Linear(6, 4)), torch.randn(2, 3, 4), torch.randn(5, 3, 6)
    mask = nn.mask_from_lengths(SOURCE_LENGTHS, 5)
    parts = (part.transpose(0, 1) for part in (x, attention.key(encoded), encoded))
    context = scaled_dot_product_attention(*parts, attn_mask=mask.t()[:, None]).transpose(0, 1)
    memory = attention.remember(encoded.masked_fill(~mask[..., None], torch.nan), mask)
    torch.testing.assert_close(attention(x, memory), torch.cat([x, context], dim=2))


def test_an_encoder_without_recurrence_serves_through_attention():
    model = build(None, LAYERS["gru"], attention=DOT)
    model(*batch()).sum().backward()
    assert model.bridge.kind == "none" and model.encoder.layers["embed"].weight.grad.any()


@pytest.mark.parametrize(
    ("encoder", "decoder", "options", "message"),
    [
        (LAYERS["gru"], recurrent("gru", 5), {"bridge": "copy"}, r"\[\[4\]\].*\[\[5\]\].*learned"),
        (LAYERS["gru"], LAYERS["gru"], {"bridge": "none"}, "the source goes unread"),
        (None, LAYERS["gru"], {"bridge": "learned"}, "the encoder has none"),
        (LAYERS["gru"], BOTH_WAYS, {}, "reads later steps, which a decoder must not"),
        (LAYERS["gru"], None, {}, "needs a recurrent layer"),
        (BOTH_WAYS, LAYERS["gru"], {"attention": {"type": "attention"}}, "4 wide and keys 6"),
        (BOTH_WAYS, LAYERS["gru"], {"attention": DOT | {"score": linear(2)}}, "output_size 1"),
    ],
)
def test_parts_that_do_not_fit_are_refused(encoder, decoder, options, message):
    with pytest.raises(registry.ConfigError, match=message):
        build(encoder, decoder, **options)
