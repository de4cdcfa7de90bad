"""Every registered cell, against the plain loop."""

import copy
import io
import pickle

import pytest
import torch
from agreement import assert_agrees, flags, random_state
from catalogue import CELLS, HIDDEN, build, inputs, wrappers
from torch.func import functional_call
from torch.utils._pytree import tree_flatten, tree_leaves

from rnnlab import nn

pytestmark = pytest.mark.parametrize("config", CELLS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_agrees_at_any_length_and_batch_size(config, dtype):
    layer = build(config, dtype)
    for steps, batch in [(1, 1), (2, 7), (6, HIDDEN), (3, 50)]:
        x, state = (
            inputs(config, steps, batch, dtype),
            random_state(layer.cell, batch, dtype),
        )
        assert_agrees(layer, x, state)


def test_agrees_with_masks_and_resets(config, kernels):
    layer = build(config)
    assert_agrees(layer, inputs(config, 7, 4), random_state(layer.cell, 4), **flags(7, 4))


def test_inference_agrees(config):
    layer, x = build(config, torch.float32).eval(), inputs(config, 5, 3, torch.float32)
    with torch.inference_mode():
        y, state = nn.Recurrent(layer.cell, "eager")(x)
        torch.testing.assert_close(layer(x), (y, state))
        stream = nn.Stateful(layer.cell).eval()
        torch.testing.assert_close(torch.stack([stream.step(step) for step in x]), y)
        torch.testing.assert_close(stream.get_state(), state)


def test_gradients_match_finite_differences(config):
    layer = build(config)
    states, structure = tree_flatten(random_state(layer.cell, 2))
    weights = dict(layer.named_parameters())

    def run(x, *rest):
        torch.manual_seed(0)
        arguments = x, structure.unflatten(rest[: len(states)])
        swapped = dict(zip(weights, rest[len(states) :], strict=True))
        results = tree_leaves(functional_call(layer, swapped, arguments))
        return tuple(result for result in results if result.is_floating_point())

    arguments = inputs(config, 3, 2), *states, *weights.values()
    assert torch.autograd.gradcheck(run, arguments, fast_mode=True)


def test_saturates_without_nan_and_hides_no_nan(config, kernels):
    layer = build(config, torch.float32)
    x = (1e4 * inputs(config, 4, 3, torch.float32).detach().sign()).requires_grad_()
    y, _ = layer(x)
    assert all(t.isfinite().all() for t in (y, *torch.autograd.grad(y.sum(), [x])))

    x = inputs(config, 4, 3, torch.float32)
    x.data[1, 2] = torch.nan
    y, _ = layer(x)
    assert y[1, 2].isnan().any() and y[0].isfinite().all() and y[:, :2].isfinite().all()


def test_survives_copying_and_reloading(config):
    layer, x = build(config, torch.float32).eval(), inputs(config, 4, 3, torch.float32)
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    reloaded = build(config, torch.float32).eval()
    reloaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    with torch.no_grad():
        expected = layer(x)
        for other in (reloaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(other(x), expected, rtol=0, atol=0)


@pytest.mark.thorough
def test_compiles_under_each_wrapper_and_agrees_under_all(config):
    if "grid" in config or "cell" in config:
        pytest.skip("a convolution has no kernel" if "grid" in config else "it is a wrapper itself")
    cell, x = build(config).cell, inputs(config, 4, 3)
    nested, width = cell, cell(x[0], cell.initial_state(3))[0].shape[1]
    for wrap in wrappers(cell, width):
        assert nn.Recurrent(wrap(cell).double()).explain(x).backend == "compiled"
        nested = wrap(nested).double()
    assert_agrees(nested, x, **flags(4, 3))
