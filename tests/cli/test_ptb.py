"""The Penn Treebank experiments, against Zaremba's recipe as it is published."""

import os
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy, linear

from rnnlab.run.assemble import assemble, prepare
from rnnlab.run.compose import Experiment

OWN_TEXT = ["data.train=text.txt", "data.val=text.txt", "backend=eager"]
# width, unroll, bound of the first weights, epochs at the full rate, epochs, decay, dropouts
RECIPES = {
    "ptb_small": (200, 20, 0.1, 4, 13, 0.5, []),
    "ptb_medium": (650, 35, 0.05, 6, 39, 0.8, [0.5] * 3),
}


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("name", RECIPES)
def test_sizes_first_weights_and_schedule(name):
    width, unroll, bound, full_rate, epochs, decay, dropouts = RECIPES[name]
    config = Experiment(name, OWN_TEXT).config()
    task, data = prepare(config)
    weights, words = torch.cat([p.flatten() for p in task.parameters()]), len(data.vocabulary)
    assert len(weights) == 2 * (2 * width + 1) * 4 * width + words * (2 * width + 1)
    assert 0.999 * bound < weights.abs().max() <= bound
    assert [m.p for m in task.modules() if isinstance(m, torch.nn.Dropout)] == dropouts
    assert (data.unroll, config.trainer["max_epochs"]) == (unroll, epochs)
    assert config.trainer["gradient_clip_val"] * unroll == pytest.approx(5)

    parts = task.optimization.configure(task.parameters(), lambda interval: epochs)
    assert parts["lr_scheduler"]["interval"] == "epoch"
    for epoch in range(1, epochs + 1):
        rate = parts["optimizer"].param_groups[0]["lr"] / unroll
        assert rate == pytest.approx(decay ** max(epoch - full_rate, 0))
        parts["lr_scheduler"]["scheduler"].step()


def test_training_takes_the_steps_of_the_published_recipe(cli):
    Path("text.txt").write_text("the cat sat on the mat\nand a dog ate\n" * 100)
    words = [
        *OWN_TEXT,
        "trainer.max_steps=3",
        "trainer.precision=64",
        "trainer.limit_val_batches=1",
    ]
    task, data = prepare(Experiment("ptb_small", words).config())
    weights = [p.detach().clone().requires_grad_() for p in task.parameters()]
    table, *cells, head, head_bias = weights
    states, norms = [torch.zeros(2, 20, 200, dtype=torch.float64)] * 2, []
    for inputs, targets in data.batches["train"]:
        states, loss = [(h.detach(), c.detach()) for h, c in states], 0
        for x, target in zip(table[inputs], targets, strict=True):
            for layer, (h, c) in enumerate(states):
                gates = linear(torch.cat([x, h], 1), *cells[2 * layer : 2 * layer + 2])
                i, f, g, o = gates.chunk(4, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                x = o.sigmoid() * c.tanh()
                states[layer] = x, c
            loss = loss + cross_entropy(linear(x, head, head_bias), target)
        gradients = torch.autograd.grad(loss, weights)
        norms.append(torch.nn.utils.get_total_norm(gradients))
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data -= gradient * min(1, 5 / norms[-1])
    assert min(norms) < 5 < max(norms)

    assert cli(f"train ptb_small hydra.run.dir=run {' '.join(words)}").status == 0
    trained = torch.load("run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    # PyTorch's clipping adds 1e-6 to the norm.
    torch.testing.assert_close(list(trained.values()), weights, atol=1e-5, rtol=0)


@pytest.mark.skipif("RNNLAB_DATA_DIR" not in os.environ, reason="needs RNNLAB_DATA_DIR")
def test_the_corpus_has_its_published_counts():
    config = Experiment("ptb_small", [f"data.folder={os.environ['RNNLAB_DATA_DIR']}"]).config()
    _, data = assemble(config, ("train", "val", "test"))
    assert data.describe() == "words: 929,589 train, 73,760 val, 82,430 test; vocabulary of 10,000"
