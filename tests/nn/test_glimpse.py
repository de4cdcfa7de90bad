import numpy as np
import pytest
import torch
from scipy.stats import kstest
from torch.nn import Linear
from torch.nn.functional import avg_pool2d, pad

from rnnlab import nn
from rnnlab.nn.glimpse import GlimpseNetwork, GlimpseSensor


def network(core=None, **options):
    parts = Linear(6, 5), core or nn.GRUCell(5, 4), Linear(4, 2), Linear(4, 3), GlimpseSensor(2)
    model = GlimpseNetwork(*parts, **options)
    nn.set_backend(model, "eager")
    return model


@pytest.mark.parametrize(("left", "top"), [(0, 0), (3, 1), (8, 4)])
def test_the_sensor_crops_and_averages(left, top):
    images = torch.rand(1, 3, 6, 10)
    location = torch.tensor([[(left + 1) / 5 - 1, (top + 1) / 3 - 1]])
    narrow = images[..., top : top + 2, left : left + 2]
    wide = pad(images, [1] * 4)[..., top : top + 4, left : left + 4]
    expected = torch.cat([narrow.flatten(1), avg_pool2d(wide, 2).flatten(1)], dim=1)
    torch.testing.assert_close(GlimpseSensor(2, scales=2)(images, location), expected)


def test_labels_train_all_but_the_policy_and_rewards_nothing_else():
    model = network(nn.MultiRNNCell([nn.LSTMCell(5, 3), nn.MinGRUCell(3, 4)]))
    with nn.Tape() as tape:
        logits = model(torch.rand(8, 1, 5, 5))
    names, weights = zip(*model.named_parameters(), strict=True)
    policy = {name for name in names if "locator" in name or name.endswith("first")}
    for loss, trained in (
        (tape.reinforce(torch.randn(8)), policy),
        (logits.sum(), {*names} - policy),
    ):
        grads = torch.autograd.grad(loss, weights, retain_graph=True, materialize_grads=True)
        assert {name for name, grad in zip(names, grads, strict=True) if grad.any()} == trained


@pytest.mark.parametrize("random_glimpses", [False, True])
def test_in_evaluation_an_image_has_one_result_in_any_batch(random_glimpses):
    model, images = network(random_glimpses=random_glimpses).eval(), torch.rand(5, 1, 6, 6)
    logits, locations = model.look(images)
    for row in range(5):
        alone = model.look(images[row, None])
        torch.testing.assert_close(alone, (logits[row, None], locations[:, row, None]))


@pytest.mark.parametrize("training", [False, True])
def test_random_glimpses_are_uniform_and_independent(training):
    images = torch.randint(17, (2000, 1, 8, 8)) / 16
    with nn.Tape() as tape:
        _, locations = network(random_glimpses=True).train(training).look(images)
    draws = locations.transpose(1, 2).flatten(0, 1).numpy()
    assert not tape.log_probs
    assert min(kstest(row, "uniform", (-0.75, 1.5)).pvalue for row in draws) > 0.001
    assert abs(np.corrcoef(draws) - np.eye(8)).max() < 0.08
