"""A model survives `state_dict`, `deepcopy` and pickling with its shared weights still shared."""

import copy
import io
import pickle

import pytest
import torch
from torch.nn import Embedding, Linear
from torch.testing import assert_close

from rnnlab import nn


def build(backend):
    """`mix` stands in a cell, in a graph and in a sequential; the head is tied to the embedding."""
    mix, embed, head = Linear(4, 4), Embedding(9, 4), Linear(4, 9)
    head.weight = embed.weight
    cell = nn.GraphCell({"h": 4}, {"update": mix}, {"s": "tanh(update(h) + x)"}, {"h": "s"}, "s")
    rnn = nn.Recurrent(nn.MultiRNNCell([cell, cell]), backend)
    graph = nn.Graph("x", {"forward": mix, "rnn": rnn}, {"y": "rnn(forward(forward(x)))"}, "y")
    return nn.Sequential({"embed": embed, "graph": graph, "mix": mix, "head": nn.VecsToVecs(head)})


def through_state_dict(model, backend):
    fresh = build(backend)
    fresh.load_state_dict(saved_and_loaded(model.state_dict(), weights_only=True))
    return fresh


def saved_and_loaded(value, weights_only):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


COPIERS = {
    "state_dict": through_state_dict,
    "deepcopy": lambda model, _: copy.deepcopy(model),
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "torch.save": lambda model, _: saved_and_loaded(model, weights_only=False),
}


def sharing(model):
    """For each of a weight's names, its first name."""
    first = {}
    named = model.named_parameters(remove_duplicate=False)
    return {name: first.setdefault(weight, name) for name, weight in named}


def train_step(model, tokens):
    model.zero_grad()
    logits, _ = model(tokens)
    logits.square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    return logits


@pytest.mark.parametrize("backend", ["eager", "compiled"])
@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_shares_within_itself_and_trains_apart_from_the_original(how, backend):
    model, tokens = build(backend), torch.randint(9, (5, 2))
    train_step(model, tokens)
    twin = COPIERS[how](model, backend)
    assert sharing(twin) == sharing(model) and len(list(twin.parameters())) == 4
    assert twin.get_submodule("layers.graph.layers.forward") is twin.layers["mix"]

    # The original goes first: had it moved the copy's weights, the copy's steps would differ.
    expected = [train_step(model, tokens) for _ in range(2)]
    assert_close([train_step(twin, tokens) for _ in range(2)], expected)
    assert_close(twin.state_dict(), model.state_dict())
