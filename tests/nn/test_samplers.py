"""Samplers against `torch.distributions`, and REINFORCE against exact gradients."""

import pytest
import torch
from agreement import assert_agrees, flags, sequence
from torch import distributions
from torch.testing import assert_close

from rnnlab import nn

P = torch.tensor([0.1, 0.0, 0.6, 0.3], dtype=torch.float64)
KINDS = {
    "normal": (
        nn.NormalSampler(0.5),
        lambda p: distributions.Independent(distributions.Normal(p, 0.5), 1),
    ),
    "bernoulli": (
        nn.BernoulliSampler(),
        lambda p: distributions.Independent(distributions.Bernoulli(p), 1),
    ),
    "categorical": (nn.CategoricalSampler(), distributions.OneHotCategorical),
}


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_the_distribution(kind):
    sampler, distribution = KINDS[kind]
    p = P.expand(200, 200, 4)
    with nn.Tape() as tape:
        samples = sampler.train()(p)
    assert_close(samples.mean((0, 1)), P, atol=0.01, rtol=0)
    assert_close(samples.var((0, 1)), distribution(P).variance, atol=0.01, rtol=0)
    assert_close(tape.log_probs, [distribution(p).log_prob(samples)], atol=2e-7, rtol=0)
    assert sampler.eval()(p) is p


def test_a_learned_deviation():
    mean, std = sequence(3, 2), sequence(3, 2).exp()
    with nn.Tape() as tape:
        sample = nn.NormalSampler()(mean, std)
    assert_close(tape.log_probs[0], distributions.Normal(mean, std).log_prob(sample).sum(1))


def test_reinforce_estimates_the_gradient_of_the_expected_reward():
    logits, payoff = sequence(4), torch.tensor([1.0, -2, 0.5, 3]).double()
    with nn.Tape() as tape:
        actions = nn.CategoricalSampler()(logits.softmax(0).expand(200_000, 4))
    (estimate,) = torch.autograd.grad(tape.reinforce(actions @ payoff) / 200_000, logits)
    assert_close(
        estimate, torch.autograd.grad(-logits.softmax(0) @ payoff, logits)[0], atol=0.01, rtol=0
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_cell_that_acts_on_its_samples_compiles(kind):
    layers = {
        "policy": torch.nn.Linear(7, 4),
        "mix": torch.nn.Linear(11, 4),
        "act": KINDS[kind][0].train(),
    }
    nodes = {"a": "act(softmax(policy(concat(x, h))))", "y": "tanh(mix(concat(x, h, a)))"}
    cell = nn.GraphCell({"h": 4}, layers, nodes, {"h": "y"}, ["y", "a"]).double()
    assert_agrees(cell, sequence(6, 5, 3), runs="compiled", **flags(6, 5))


@pytest.mark.parametrize("layout", ["nbf", "bnf"])
def test_rewards_line_up_with_the_last_steps_through_containers(layout):
    def inside():
        return nn.Recurrent(nn.MultiRNNCell([nn.BernoulliSampler()]), "eager")

    p = torch.rand(5, 3, 2, requires_grad=True)
    over_steps = nn.VecsToVecs(nn.BernoulliSampler(), layout)
    both = nn.Sequential([nn.Bidirectional(inside(), inside())])
    with nn.Tape() as tape:
        first = over_steps(p if layout == "nbf" else p.transpose(0, 1).contiguous())
        samples = [first, *both(p)[0].chunk(2, dim=2)]
    log_prob = sum(distributions.Bernoulli(p).log_prob(s).sum(2) for s in samples)
    reward = torch.randn(2, 3)
    assert_close(tape.reinforce(reward), -(reward * log_prob[-2:]).sum())
    assert_close(tape.reinforce(reward[0]), -(reward[0] * log_prob).sum())
    with pytest.raises(ValueError, match=r"samples are \[5, 3\].*got \[6, 3\]"):
        tape.reinforce(torch.ones(6, 3))


def test_a_stream_rewards_the_steps_in_its_window():
    stream = nn.Stateful(nn.Recurrent(nn.MultiRNNCell([nn.BernoulliSampler()]), "eager"), rho=3)
    p, reward = torch.rand(7, 2, 2, requires_grad=True), torch.randn(2)
    actions = torch.stack([stream.step(step) for step in p])
    expected = -(reward * distributions.Bernoulli(p).log_prob(actions).sum(2)[-3:]).sum()
    assert_close(*(torch.autograd.grad(loss, p) for loss in (stream.reinforce(reward), expected)))
    stream.eval().step(p[0])
    with pytest.raises(RuntimeError, match="Nothing was sampled"):
        stream.reinforce(reward)


def test_a_reward_goes_to_its_row_in_a_batch_first_model():
    rnn = nn.Recurrent(nn.GRUCell(2, 2), "eager", batch_first=True)
    model, x = nn.Sequential([rnn, torch.nn.Sigmoid(), nn.BernoulliSampler()]), sequence(3, 3, 2)
    with nn.Tape() as tape:
        model.double()(x)
    tape.reinforce(torch.tensor([1.0, 0, 0])).backward()
    assert x.grad[0].all() and not x.grad[1:].any()


def test_a_tape_sees_into_a_compiled_model():
    rnn = nn.Recurrent(nn.MultiRNNCell([nn.GRUCell(2, 2), nn.NormalSampler()]), "eager")
    model = nn.Sequential([rnn, nn.VecsToVecs(nn.NormalSampler()), nn.NormalSampler()])
    x, terms = torch.randn(3, 4, 2), []
    for each in (model, torch.compile(model, backend="eager")):
        torch.manual_seed(0)
        with nn.Tape() as tape:
            each(x)
        terms.append(tape.log_probs)
    assert len(terms[0]) == 3
    assert_close(*terms)
