"""The output layer fused with its loss, against PyTorch's two operations."""

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.nn.output_layer import linear_losses, output_layer


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("steps", "classes", "scale"), [(1, 1, 1), (3, 37, 1e3), (40, 301, 1)])
def test_losses_and_gradients(steps, classes, scale, bias, threads):
    threads(2)
    head = torch.nn.Linear(7, classes, bias).double()
    x = (scale * torch.randn(steps, 5, 7, dtype=torch.float64)).requires_grad_()
    targets, seed = torch.randint(classes, (steps, 5)), torch.randn(steps, 5).double()
    targets[-1, 1:3] = -100
    plain = cross_entropy(head(x).movedim(2, 1), targets, reduction="none")
    ours, expected = (
        (losses, torch.autograd.grad(losses, [x, *head.parameters()], seed))
        for losses in (linear_losses(head, x, targets), plain)
    )
    assert_close(ours, expected, rtol=1e-9, atol=1e-10)


def test_a_barred_class_and_a_nan():
    head, x, targets = torch.nn.Linear(2, 20), torch.randn(3, 2), torch.tensor([1, 0, 1])
    head.bias.data[0], x[2, 0] = -torch.inf, torch.nan
    expected = cross_entropy(head(x), targets, reduction="none")
    assert_close(linear_losses(head, x, targets), expected, equal_nan=True)


def test_a_target_out_of_range_is_refused():
    with pytest.raises(IndexError, match="Target 4 is not one of 4 classes"):
        linear_losses(torch.nn.Linear(2, 4), torch.ones(1, 2), torch.tensor([4]))


@pytest.mark.parametrize("has_units", [False, True])
def test_autocast_leaves_the_product_to_pytorch_only_where_16_bits_pay(has_units, monkeypatch):
    monkeypatch.setattr("rnnlab.kernels.cpu.machine.BLAS_IS_SLOW", False)
    monkeypatch.setattr("rnnlab.kernels.cpu.machine.HAS_BFLOAT16", has_units)
    head, x, targets = torch.nn.Linear(2, 4), torch.randn(3, 2), torch.tensor([1, 0, 3])
    with torch.autocast("cpu", torch.bfloat16):
        fused = output_layer(nn.Sequential([nn.Recurrent(nn.GRUCell(2, 2)), head]))
        losses = linear_losses(head, x, targets)
    assert fused is (None if has_units else head)
    assert_close(losses, cross_entropy(head(x), targets, reduction="none"))


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_only_a_plain_unwatched_layer_is_fused():
    def ending_in(head, backend="auto"):
        return nn.Sequential([nn.Recurrent(nn.GRUCell(2, 2), backend), head])

    head = torch.nn.Linear(2, 4)
    assert output_layer(ending_in(head)) is output_layer(ending_in(nn.VecsToVecs(head))) is head
    normalized = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 4))
    one_bias = torch.nn.Linear(2, 4)
    one_bias.bias = torch.nn.Parameter(torch.ones(1))
    for other in Doubled(2, 4), normalized, one_bias, nn.VecsToVecs(head, output_format="bnf"):
        assert output_layer(ending_in(other)) is None
    assert output_layer(ending_in(head, "eager")) is None
    head.register_forward_hook(lambda *_: None)
    assert output_layer(ending_in(head)) is None
