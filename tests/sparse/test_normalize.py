"""The running maxima, the clamp and the shift."""

import torch
from torch.testing import assert_close

from rnnlab import nn


def unit_layer(size=4, **options):
    """A layer whose output holds the normalised value of each key."""
    return nn.IndexLinear(size, size, normalize=True, weight=torch.eye(size), **options)


def test_a_new_layer_tracks_the_whole_batch_in_any_order(device):
    for values, expected in (([1.0, -4.0], [0.25, -1]), ([-4.0, 1.0], [-1, 0.25])):
        layer = unit_layer()
        assert layer([[2], [2]], [[value] for value in values])[:, 2].tolist() == expected
        assert layer.running_max.tolist() == [0, 0, 4, 0]


def test_evaluation_clamps_and_leaves_the_maxima_alone(device):
    layer = unit_layer(key_offset=-1)
    layer([1], [2.0])
    assert layer.eval()([1, 2, 3, 4], [-6.0, 0.1, -0.1, 0.0]).tolist() == [-1, 1, -1, 0]
    assert layer.running_max.tolist() == [2, 0, 0, 0]


def test_a_nan_shows_but_does_not_spoil_the_maxima(device):
    layer = unit_layer()
    output = layer([[0], [0], [0]], [[torch.nan], [torch.inf], [2.0]])
    assert_close(output[:, 0], torch.tensor([torch.nan, 1, 1]), equal_nan=True)
    assert layer.running_max.tolist() == [2, 0, 0, 0]


def test_gradients_match_finite_differences(device, random_rows):
    rows = random_rows([4, 0, 5], 6)
    layer = nn.IndexLinear(6, 2, normalize=True, std=1, dtype=torch.float64).eval()
    layer.running_max[:5] = torch.tensor([0.5, 3, 1, 0, 2])  # Inside, clamped and unseen.
    layer.shift.data.normal_()

    def run(weight, shift, values):
        # gradcheck expects dense gradients of dense inputs.
        tables = {"weight": Densified.apply(weight), "shift": Densified.apply(shift)}
        return torch.func.functional_call(layer, tables, (rows.keys, values, rows.sizes))

    assert torch.autograd.gradcheck(run, (layer.weight, layer.shift, rows.values.requires_grad_()))


class Densified(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table):
        return table.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.to_dense()


def test_a_later_batch_does_not_change_an_earlier_gradient(device):
    layer, values = unit_layer(), torch.tensor([1.0, 2.0], requires_grad=True)
    first = layer(torch.tensor([0, 0]), values)
    layer([0], [100.0])
    first.sum().backward()
    assert values.grad.tolist() == [0.5, 0.5]
    assert layer.shift.grad.is_sparse


def test_the_maxima_are_saved_with_the_model():
    layer, other = unit_layer(), unit_layer()
    layer([1], [8.0])
    other.load_state_dict(layer.state_dict())
    assert other.eval()([1], [2.0]).tolist() == [0, 0.25, 0, 0]


def test_the_maxima_keep_their_range_in_a_half_precision_layer(device):
    layer = unit_layer()
    layer([1], [1e6])
    assert layer.half()([1], [5e5]).tolist() == [0, 0.5, 0, 0]
    assert layer.running_max[1].item() == 1e6
