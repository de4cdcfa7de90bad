"""The forms of input, the options, and the layer's place in larger models."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from rnnlab import nn

KEYS, VALUES = [[3, 7], [], [0, 5]], [[0.5, 2.0], [], [-1.0, 4.0]]
MATRIX = torch.zeros(3, 8).index_put_(
    (torch.tensor([0, 0, 2, 2]), torch.tensor([3, 7, 0, 5])), torch.tensor([0.5, 2, -1, 4])
)
FLAT = torch.tensor([3, 7, 0, 5]), torch.tensor([0.5, 2, -1, 4]), torch.tensor([2, 0, 2])

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")

FORMS = {
    "flat": lambda: (FLAT, MATRIX),
    "flat lists": lambda: ([part.tolist() for part in FLAT], MATRIX),
    "flat ones": lambda: ((FLAT[0], None, FLAT[2]), MATRIX.ne(0).float()),
    "integer values": lambda: ((FLAT[0], FLAT[1].long(), FLAT[2]), MATRIX.trunc()),
    "lists": lambda: ((KEYS, VALUES), MATRIX),
    "lists of tensors": lambda: ([list(map(torch.tensor, x)) for x in (KEYS, VALUES)], MATRIX),
    "lists of lists of tensors": lambda: (
        [[list(map(torch.tensor, x))] for x in (KEYS, VALUES)],
        MATRIX[None],
    ),
    "lists of arrays": lambda: ([list(map(np.array, x)) for x in (KEYS, VALUES)], MATRIX),
    "one example": lambda: ((FLAT[0][:2], FLAT[1][:2]), MATRIX[0]),
    "one example as lists": lambda: ((KEYS[0], VALUES[0]), MATRIX[0]),
    "one empty example": lambda: (([], []), MATRIX[1]),
    "rows of one size": lambda: ((FLAT[0].view(2, 2), FLAT[1].view(2, 2)), MATRIX[::2]),
    "time and batch": lambda: (
        ([KEYS, KEYS[::-1]], [VALUES, VALUES[::-1]]),
        torch.stack([MATRIX, MATRIX.flip(0)]),
    ),
    "SparseRows": lambda: ([nn.SparseRows(*FLAT)], MATRIX),
    "CSR": lambda: ([MATRIX.to_sparse_csr()], MATRIX),
    "CSC": lambda: ([MATRIX.to_sparse_csc()], MATRIX),
    "batched CSR": lambda: ([MATRIX.repeat(2, 1, 1).to_sparse_csr()], MATRIX.repeat(2, 1, 1)),
    "COO": lambda: ([MATRIX.to_sparse()], MATRIX),
    "COO vector": lambda: ([MATRIX[0].to_sparse()], MATRIX[0]),
    "COO in time": lambda: (
        [MATRIX.view(2, 3, 4).to_sparse()],
        torch.nn.functional.pad(MATRIX.view(2, 3, 4), (0, 4)),
    ),
    "COO in disorder": lambda: (
        [torch.sparse_coo_tensor([[2, 0, 2, 0, 2], [5, 7, 0, 3, 5]], [1, 2, -1, 0.5, 3], (3, 8))],
        MATRIX,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input(form):
    arguments, matrix = FORMS[form]()
    layer = nn.IndexLinear(8, 2, std=1, bias=torch.randn(2))
    assert_close(layer(*arguments), matrix @ layer.weight + layer.bias)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_a_sparse_input_gets_a_gradient(layout):
    layer, x = nn.IndexLinear(8, 2, std=1), MATRIX.to_sparse(layout=layout).requires_grad_()
    layer(x).sum().backward()
    assert_close(x.grad.to_dense(), layer.weight.sum(1) * MATRIX.ne(0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FLAT[1], FLAT[1], FLAT[2]), "keys must be a vector of int32 or int64, got torch.float32"),
        ((FLAT[0], FLAT[1], FLAT[1]), "sizes must be a vector of int32 or int64"),
        ((FLAT[0], FLAT[1][:3], FLAT[2]), r"one for each key, must be .* \[4\], got .* \[3\]"),
        ((KEYS, VALUES[:2]), "3 rows of keys, but 2 of values"),
        (
            ([[1, 2], [3]], [[1.0], [2.0, 3.0]]),
            r"keys of the shape \[2\] and values of the shape \[1\]",
        ),
        (([[[1], [2]], [[3]]],), r"one shape, got \[\(1,\), \(2,\)\]"),
        ((KEYS, VALUES, [2, 0, 2]), "With sizes, the keys must be flat"),
        ((MATRIX,), "keys must be a vector of int32 or int64"),
        ((MATRIX.to_sparse(1),), "sparse in every axis"),
        ((FLAT,), "pass SparseRows"),
        ((3,), "Expected a row of keys"),
    ],
)
def test_malformed_input(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.IndexLinear(8, 2)(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_size": 0}, "must be positive"),
        ({"init": "normal"}, "uniform or zeros, got 'normal'"),
        ({"std": -1}, "got -1"),
        ({"weight": torch.zeros(2, 8)}, r"weight must have the shape \[8, 2\], got \[2, 8\]"),
        ({"weight": torch.zeros(2, 8).T}, "contiguous"),
        ({"bias": torch.zeros(3)}, r"bias must have the shape \[2\]"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nn.IndexLinear(**{"input_size": 8, "output_size": 2} | options)


def test_initialisation():
    assert not nn.IndexLinear(100, 10, init="zeros").weight.any()
    layer = nn.IndexLinear(20_000, 100, std=0.3)
    assert layer.weight.std().item() == pytest.approx(0.3, rel=0.01)
    assert layer.weight.abs().max().item() == pytest.approx(0.3 * 3**0.5, rel=0.001)
    assert not layer.bias.any()


def test_a_layer_built_on_the_meta_device_can_be_initialised_later():
    layer = nn.IndexLinear(2**20, 2, normalize=True, init="zeros", device="meta")
    layer.to_empty(device="cpu").reset_parameters()
    assert layer([5], [3.0]).tolist() == [0, 0]
    assert layer.running_max.sum() == 3


def test_a_weight_and_a_bias_are_shared_without_a_copy():
    first, table = nn.IndexLinear(8, 2), torch.randn(8, 2)
    assert nn.IndexLinear(8, 2, weight=table).weight.data_ptr() == table.data_ptr()
    second = nn.IndexLinear(8, 2, key_offset=1, weight=first.weight, bias=first.bias)
    (first([1], [2.0]) + second([0, 4], [3.0, 1.0])).sum().backward()
    assert first.weight.grad.to_dense()[:, 0].tolist() == [0, 5, 0, 0, 0, 1, 0, 0]
    assert first.bias.grad.tolist() == [2, 2]


def test_without_a_bias_and_with_a_frozen_table(device):
    layer = nn.IndexLinear(8, 2, bias=False).requires_grad_(False)
    values = torch.ones(1, requires_grad=True)
    output = layer(torch.tensor([3]), values)
    output.sum().backward()
    assert_close((output, values.grad), (layer.weight[3], layer.weight[3].sum()[None]))


def test_a_second_derivative_is_refused():
    values = torch.ones(1, requires_grad=True)
    loss = nn.IndexLinear(8, 2)(torch.tensor([3]), values).square().sum()
    (grad,) = torch.autograd.grad(loss, values, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


def test_ragged_rows_feed_a_recurrent_layer(random_rows, as_matrix):
    rows = random_rows([[2, 0, 1], [3, 1, 4]], 8, torch.float32)
    embed, rnn = nn.IndexLinear(8, 4, std=1), nn.Recurrent(nn.GRUCell(4, 5), backend="eager")
    mask = rows.sizes > 0
    expected, _ = rnn(as_matrix(rows, 8).float() @ embed.weight, mask=mask)
    models = (
        nn.Sequential([embed, rnn]),
        nn.Sequential([nn.VecsToVecs(embed), rnn]),
        nn.Graph("x", {"embed": embed, "rnn": rnn}, {"y": "rnn(embed(x))"}, "y"),
    )
    for model in models:
        assert_close(model(rows, mask=mask)[0], expected)


@pytest.mark.parametrize("input_format", ["nbf", "bnf", "list"])
@pytest.mark.parametrize("output_format", ["nbf", "bnf"])
def test_vecs_to_vecs_takes_ragged_rows(input_format, output_format, random_rows, as_matrix):
    layer = nn.IndexLinear(8, 4, std=1, dtype=torch.float64)
    steps = [random_rows(sizes, 8) for sizes in ([2, 0, 1], [3, 1, 4])]
    rows = nn.SparseRows.stack(steps)
    x = {"nbf": rows, "bnf": rows.transpose(0, 1), "list": steps}[input_format]
    expected = as_matrix(rows, 8) @ layer.weight
    assert_close(as_matrix(rows.transpose(0, 1), 8), as_matrix(rows, 8).transpose(0, 1))
    output = nn.VecsToVecs(layer, input_format, output_format)(x)
    assert_close(output, expected if output_format == "nbf" else expected.transpose(0, 1))


def test_lightning_moves_sparse_rows():
    from lightning_fabric.utilities import move_data_to_device

    moved, _ = move_data_to_device((nn.SparseRows(*FLAT), FLAT[2]), torch.device("meta"))
    assert isinstance(moved, nn.SparseRows)
    assert [leaf.is_meta for leaf in tree_leaves(moved)] == [True] * 3


def test_importing_loads_no_compiler():
    code = (
        "import sys, rnnlab; rnnlab.nn.IndexLinear(4, 2); rnnlab.optim.SGD; "
        "print(*{'numba', 'triton', 'torch._dynamo'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
