"""Compares a back end with the plain loop on outputs, final states and every gradient."""

import os

import torch
from routes import small_blocks, whole_products
from torch.utils._pytree import tree_leaves, tree_map, tree_structure

from rnnlab import nn
from rnnlab.nn.inspection import plain_loops

TOLERANCES = {
    torch.float64: {"rtol": 1e-9, "atol": 1e-10},
    torch.float32: {"rtol": 1e-4, "atol": 1e-4},
}


class FunctionCell(nn.Cell):
    """`h' = function(x + h)`, for any function that keeps the shape."""

    def __init__(self, function, width=6):
        super().__init__()
        self.function = function
        self.width = width

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, self.width)

    def forward(self, x, h):
        h = self.function(x + h)
        return h, h


class Tangled(nn.Cell):
    """One matrix serves through overlapping views, both ways round, in and before the loop."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(12, 9) / 3)
        self.vectors = torch.nn.Parameter(torch.randn(5, 5))

    def initial_state(self, batch_size):
        return self.zeros(batch_size, 5)

    def forward(self, x, h):
        w = self.weight
        gate = torch.sigmoid(x @ w[:3, :5] + h @ w[2:7, 1:6].t() + self.vectors[1])
        new = torch.tanh(x @ w[4:9, 2:5].t() + (gate * h) @ w[1:11:2, ::2] + self.vectors[:, 1])
        return new + x.sum(dim=1, keepdim=True), gate * h + new


def sequence(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def random_state(cell, batch, dtype=torch.float64):
    def draw(like):
        return (
            sequence(*like.shape, dtype=dtype)
            if like.is_floating_point()
            else torch.rand(like.shape) < 0.5
        )

    return tree_map(draw, cell.initial_state(batch))


def flags(steps, batch):
    """A mask and resets that include an empty row, a gap, and a reset on a masked step."""
    mask, reset = torch.rand(steps, batch) < 0.7, torch.rand(steps, batch) < 0.25
    mask[:, -1] = batch == 1
    mask[steps // 2, 0], reset[steps // 2, 0] = False, True
    return {"mask": mask, "reset": reset}


def observe(layer, x, state=None, **options):
    """All that a caller can see of one pass, with one seed for dropout and the loss."""
    torch.manual_seed(1)
    with nn.Tape() as tape:
        results = layer(x, state, **options)
    generator_after = torch.rand(1)
    seen = results, tape.terms()
    loss = sum((r * torch.randn(r.shape)).sum() for r in tree_leaves(seen) if r.requires_grad)
    leaves = [*tree_leaves((x, state)), *layer.parameters()]
    leaves = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    grads = torch.autograd.grad(loss, leaves, materialize_grads=True) if leaves else ()
    return {"results": results, "terms": seen[1], "gradients": grads, "generator": generator_after}


def assert_as_plain(layer, x, state=None, **options):
    actual = observe(layer, x, state, **options)
    with plain_loops(layer):
        torch.testing.assert_close(
            actual, observe(layer, x, state, **options), **TOLERANCES[torch.float64]
        )


def assert_agrees(layer, x, state=None, runs=None, **options):
    """`layer` equals its plain loop, in float64 by every route. `explain` must report `runs`."""
    layer = layer if isinstance(layer, nn.Recurrent) else nn.Recurrent(layer, "compiled")
    if runs:
        explanation = layer.explain(x, state, **options)
        assert explanation.backend == runs, explanation
    actual = observe(layer, x, state, **options)
    with plain_loops(layer):
        expected = observe(layer, x, state, **options)
    assert tree_structure(actual) == tree_structure(expected)
    dtype = next(r.dtype for r in tree_leaves(expected["results"]) if r.is_floating_point())
    torch.testing.assert_close(actual, expected, **TOLERANCES.get(dtype, {}))
    # In float32, the plain loop's own rounding of a steep cell can take up the whole tolerance.
    if dtype == torch.float64 and "RNNLAB_GPU_WAYS" not in os.environ:
        for route in whole_products, small_blocks:
            with route():
                other = observe(layer, x, state, **options)
            torch.testing.assert_close(other, expected, **TOLERANCES[dtype])
    return actual["results"]
