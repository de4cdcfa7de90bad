import pytest
import torch

from rnnlab import nn
from rnnlab.nn.pooling import Pool
from rnnlab.nn.series import NormalizedSequential, Patches


@pytest.mark.parametrize("mode", ["max", "mean"])
def test_pooling_ignores_padding(mode):
    x, lengths = -torch.rand(4, 3, 5), [4, 0, 2]
    padded = x.where(nn.mask_from_lengths(lengths, 4)[..., None], torch.nan).requires_grad_()
    reduce = torch.amax if mode == "max" else torch.mean
    expected = torch.stack([reduce(x[:, 0], 0), torch.zeros(5), reduce(x[:2, 2], 0)])
    y, _ = Pool(mode)(padded, lengths=lengths)
    torch.testing.assert_close(y, expected)
    assert torch.autograd.grad(y.sum(), padded)[0].isfinite().all()
    swapped, _ = Pool(mode, batch_first=True)(padded.transpose(0, 1), lengths=lengths)
    torch.testing.assert_close(swapped, expected)


@pytest.mark.parametrize("steps", [1, 6, 7])
def test_patches_end_at_the_last_step(steps):
    x = torch.randn(steps, 2, 4)
    padded = torch.cat([x[:1].expand(-steps % 3, 2, 4), x])
    expected = torch.stack([torch.cat(list(patch), 1) for patch in padded.split(3)])
    assert torch.equal(Patches(3)(x), expected)


@pytest.mark.parametrize("level", ["last", "mean"])
def test_a_normalised_forecast_follows_the_level_and_spread_of_its_window(level):
    layers = [nn.Recurrent(nn.GRUCell(1, 6), "eager"), nn.LastStep(), torch.nn.Linear(6, 4)]
    model, x = NormalizedSequential(layers, level).double(), torch.randn(9, 2, 1).double()
    factor, shift = torch.tensor([[30.0], [2.0]]), torch.tensor([[500.0], [-4.0]])
    moved, _ = model(x * factor + shift)
    torch.testing.assert_close((moved - shift) / factor, model(x)[0], rtol=0, atol=1e-4)
    assert (model(torch.full_like(x, 7))[0] - 7).abs().max() < 0.01
