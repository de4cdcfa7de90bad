"""The operators as PyTorch's own machinery sees them: opcheck, `torch.compile` and autocast."""

import copy

import pytest
import torch
from torch.testing import assert_close

from rnnlab import nn, optim
from rnnlab.kernels.sparse import RowRule

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


def examples(keys, values, sizes):
    def leaf(*shape):
        return torch.randn(shape, requires_grad=True)

    grad, learned = torch.randn(len(sizes), 3), values.clone().requires_grad_()
    table, rule = torch.rand(4, 9, 3), RowRule(0.1, eps=0.1)
    return {
        "index_linear": (leaf(9, 3), leaf(3), keys, learned, sizes, 1),
        "weight_grad": (grad, keys, values, sizes, 1, 9),
        "add_weight_grad": (table[0].clone(), grad, keys, values, sizes, 1),
        "values_grad": (grad, table[0].clone(), keys, sizes, 1),
        "track_maximum": (torch.rand(9), keys, values, sizes, 1),
        "normalize": (torch.rand(9), leaf(9), keys, learned, 1),
        "update_rows": (*map(torch.clone, table[:3]), None, torch.tensor([1, 4, 5]), grad, rule),
    }


OPERATORS = [
    "index_linear",
    "weight_grad",
    "values_grad",
    "track_maximum",
    "normalize",
    "update_rows",
]


@pytest.mark.parametrize(
    ("name", "place"),
    [(name, "cpu") for name in [*OPERATORS, "add_weight_grad"]]
    + [pytest.param(name, "cuda", marks=pytest.mark.gpu) for name in OPERATORS],
)
def test_opcheck(name, place, random_rows):
    with torch.device(place):
        rows = random_rows([2, 0, 5], 8, torch.float32)
        arguments = examples(rows.keys, rows.values, rows.sizes)[name]
    results = torch.library.opcheck(getattr(torch.ops.rnnlab, name).default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "update_rows"])
def test_every_operator_refuses_a_bad_key(name, device):
    arguments = examples(torch.tensor([1, 8]), torch.ones(2), torch.tensor([1, 0, 1]))[name]
    with pytest.raises(IndexError, match="Key 8 "):
        getattr(torch.ops.rnnlab, name)(*arguments)


@pytest.mark.parametrize("name", ["weight_grad", "values_grad"])
@pytest.mark.parametrize("sizes", [[3, -1, 0], [1, 0, 0], [1, 1, 1]], ids=str)
def test_the_gradients_refuse_bad_sizes(name, sizes, device):
    arguments = examples(torch.tensor([1, 2]), torch.ones(2), torch.tensor(sizes))[name]
    with pytest.raises(ValueError, match="sizes"):
        getattr(torch.ops.rnnlab, name)(*arguments)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_compiled_model_trains_as_an_eager_one_at_any_batch_size(place, random_rows):
    eager = nn.IndexLinear(30, 4, normalize=True, std=1, device=place)
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, fullgraph=True, dynamic=True)
    runs = [(model, optim.Adagrad(model.parameters())) for model in (eager, compiled)]
    with torch._dynamo.config.patch(error_on_recompile=True):
        for sizes in ([[2, 0, 5], [1, 1, 2]], [[3, 9]] * 5):
            rows, results = random_rows(sizes, 30, torch.float32).to(place), []
            for model, optimizer in runs:
                values = rows.values.clone().requires_grad_()
                output = model(nn.SparseRows(rows.keys, values, rows.sizes))
                optimizer.zero_grad()
                output.sin().sum().backward()
                optimizer.step()
                results.append((output, values.grad))
            assert twin.weight.grad.is_sparse
            assert_close(*results)
            assert_close(twin.state_dict(), eager.state_dict())


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_never_casts_the_table(precision, device, random_rows):
    rows, layer = random_rows([2, 0, 5], 8, precision), nn.IndexLinear(8, 3, normalize=True)
    with torch.autocast(device.type, precision):
        output = layer(rows)
        (output @ torch.ones(3, 1)).sum().backward()
    assert torch.equal(output, layer(rows))
    assert output.dtype == layer.weight.grad.dtype == torch.float32


def test_inference_mode(random_rows):
    rows, layer = random_rows([2, 0, 5], 8), nn.IndexLinear(8, 3, normalize=True)
    with torch.inference_mode():
        output = layer(rows)
    assert torch.equal(output, layer(rows))


@pytest.mark.gpu
def test_input_on_another_device_is_refused(random_rows):
    with pytest.raises(ValueError, match="one device, got cpu and cuda:0"):
        nn.IndexLinear(8, 3, device="cuda")(random_rows([2, 0, 5], 8))
