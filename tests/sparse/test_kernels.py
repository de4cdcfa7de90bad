"""Outputs and gradients against dense matrix products, on every set of kernels."""

import mmap
import tempfile

import pytest
import torch
from torch.testing import assert_close

from rnnlab import nn, optim
from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.sparse import tally
from rnnlab.kernels.sparse import SUM_DTYPES

# Of the largest result. Half precision is summed in float32, and so is only rounded once.
TOLERANCES = {torch.float64: 1e-13, torch.float32: 2e-6, torch.float16: 5e-4, torch.bfloat16: 4e-3}


@pytest.fixture(params=["as chosen", "sorted"])
def either_way(request, monkeypatch):
    """These tables are so small that the CPU would seldom sort their gradients."""
    if request.param == "sorted":
        if request.node.callspec.params.get("device", "numba") != "numba":
            pytest.skip("Triton always sorts")
        monkeypatch.setattr(tally, "suits", lambda *_: False)


@pytest.fixture
def check(as_matrix):
    def run(rows, limit, width, dtype=torch.float64):
        layer = nn.IndexLinear(
            limit, width, std=1, bias=torch.randn(width, dtype=dtype), dtype=dtype
        )
        grad = torch.randn(*rows.shape, width, dtype=dtype)
        leaves = layer.weight, rows.values.requires_grad_()
        output = layer(rows)
        found = output, *torch.autograd.grad(output, leaves, grad)

        exact = layer.weight.double()
        output = as_matrix(rows, limit) @ exact + layer.bias.double()
        expected = output, *torch.autograd.grad(output, (exact, rows.values), grad.double())
        assert found[0].dtype == found[1].dtype == dtype
        assert found[1]._indices()[0].tolist() == rows.keys.unique().tolist()
        for ours, theirs in zip(found, expected, strict=True):
            size = float(theirs.detach().abs().max()) if theirs.numel() else 0
            assert_close(
                ours.to_dense().double(), theirs.double(), rtol=0, atol=TOLERANCES[dtype] * size
            )

    return run


@pytest.mark.parametrize("width", [1, 7, 64, 275])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_every_width(width, dtype, device, random_rows, check):
    check(random_rows([3, 0, 40, 1, 9], 50, dtype), 50, width, dtype)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("width", [1, 70])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_summed_in_float32(width, dtype, device, random_rows, check):
    check(random_rows([3, 0, 700, 1], 20, torch.float32), 20, width, dtype)


@pytest.mark.parametrize(
    "sizes",
    [[], [0], [0, 0, 0], [1], [2100, 0, 1, 513, 512, 1030, 2], [0] * 300 + [5], [[2, 0], [1, 3]]],
    ids=["no rows", "empty", "all empty", "one", "very uneven", "mostly empty", "time and batch"],
)
@pytest.mark.parametrize("limit", [1, 90])
@pytest.mark.usefixtures("either_way")
def test_uneven_rows_and_hot_keys(sizes, limit, device, random_rows, check):
    check(random_rows(sizes, limit), limit, 3)


def test_int32_keys_and_sizes(device, random_rows, check):
    check(random_rows([4, 0, 9], 3000, index_dtype=torch.int32), 3000, 5)


def test_strided_inputs(device, random_rows, check):
    rows = random_rows([4, 0, 9], 30)
    parts = (part.repeat_interleave(2)[::2] for part in (rows.keys, rows.values, rows.sizes))
    check(nn.SparseRows(*parts), 30, 5)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("seed", range(6))
def test_random_batches_on_several_threads(seed, threads, random_rows, check):
    torch.manual_seed(seed)
    threads(2 + seed)
    limit, width = [3, 700, 5000][seed % 3], [1, 7, 64][seed // 2]
    check(random_rows((torch.rand(150) ** 6 * 2000).long(), limit), limit, width)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("width", [1, 19])
def test_a_table_smaller_than_the_batch(width, dtype, random_rows, check):
    rows = random_rows([30, 0, 70] * 700, 3000, SUM_DTYPES[dtype], torch.int32)
    rows.keys.bitwise_and_(~4)  # Some rows stay untouched,
    rows.values[rows.keys == 1] = 0  # and one is touched with zeros alone.
    check(rows, 3000, width, dtype)


def test_a_small_table_takes_an_offset_and_refuses_bad_input():
    assert tally.suits(4, 2, 70_000)
    keys, sizes = torch.full((70_000,), 5), torch.full((700,), 100)
    arguments = torch.ones(700, 2), keys, torch.ones(70_000), sizes, -3, 4
    gradient = torch.ops.rnnlab.weight_grad(*arguments)
    assert (gradient.indices().tolist(), gradient.values().tolist()) == ([[2]], [[70_000] * 2])
    keys[-1] = 7
    with pytest.raises(IndexError, match="Key 7 "):
        torch.ops.rnnlab.weight_grad(*arguments)
    sizes[-1] = 101
    with pytest.raises(ValueError, match="add up to 70001"):
        torch.ops.rnnlab.weight_grad(*arguments)


def test_empty_rows_equal_the_bias(device, random_rows):
    layer = nn.IndexLinear(10, 3, bias=torch.randn(3))
    output = layer(random_rows([0, 2, 0, 1, 0], 10))
    assert torch.equal(output[::2], layer.bias.expand(3, 3))


def test_a_nan_stays_in_its_own_row_and_key(device):
    layer = nn.IndexLinear(4, 2)
    values = torch.tensor([1, torch.nan, 1, 1])
    output = layer(torch.tensor([0, 1, 2, 3]), values, torch.tensor([1, 2, 1]))
    output.backward(torch.ones(3, 2))
    assert output.isnan().any(1).tolist() == [False, True, False]
    assert layer.weight.grad.to_dense().isnan().any(1).tolist() == [False, True, False, False]


def test_the_call_that_compiles_adds_repeated_keys_once(device):
    layer = nn.IndexLinear(4, 11, normalize=True, weight=torch.ones(4, 11))  # A width of its own.
    output = layer([2, 2, 2])
    output.sum().backward()
    optim.SGD([layer.weight], lr=1).step()
    assert (output.unique().tolist(), layer.weight[2].unique().tolist()) == ([3], [-2])


def test_a_new_batch_size_compiles_nothing_on_the_cpu(random_rows):
    for entries in 3, 50:  # The shift's gradient is sorted, and then tallied.
        train_briefly(random_rows([entries], 40, torch.float32), 40)
    compiled = load_module.cache_info().misses
    train_briefly(random_rows([500] * 70, 9000, torch.float32), 9000)
    assert load_module.cache_info().misses == compiled


def train_briefly(rows, limit):
    torch.manual_seed(1)
    layer = nn.IndexLinear(limit, 20, normalize=True)
    optimizer = optim.AdamW([layer.weight, layer.shift])
    for _ in range(2):
        output = layer(rows)
        output.backward(output.detach())
        optimizer.step()
    return output, layer.weight, layer.shift


def test_results_repeat_bit_for_bit(device, random_rows):
    rows = random_rows([700, 3, 90], 40, torch.float32)
    torch.use_deterministic_algorithms(True)  # This also fills every new tensor with NaN.
    try:
        assert_close(train_briefly(rows, 40), train_briefly(rows, 40), rtol=0, atol=0)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("limit", "count"), [(30_000, 200), (100_000, 200), (500, 900)])
def test_the_bits_do_not_depend_on_the_number_of_threads(limit, count, threads, random_rows):
    rows, results = random_rows([300] * count, limit, torch.float32), []
    for team in (1, 2, 5):
        threads(team)
        results.append(train_briefly(rows, limit))
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_the_last_row_of_a_table_of_more_than_2_to_the_31_values(device):
    limit, width = 2**25 + 1, 64
    if device.type == "cpu":  # A file of holes takes neither memory nor disk.
        with tempfile.TemporaryFile() as file:
            file.truncate(limit * width * 4)
            table = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
    else:
        table = torch.zeros(limit * width)
    layer = nn.IndexLinear(limit, width, weight=table.view(limit, width))
    last = layer.weight.data[-1].copy_(torch.randn(width)).clone()
    values = torch.tensor([2.0], requires_grad=True)

    output = layer(torch.tensor([limit - 1], dtype=torch.int32), values)
    output.sum().backward()
    optim.SGD([layer.weight], lr=0.5).step()
    assert_close(output, 2 * last)
    assert_close(values.grad, last.sum()[None])
    assert_close(layer.weight[-1], last - 1)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("keys", "sizes", "error", "message"),
    [
        ([3, 12, 4], [1, 2], IndexError, r"Key 12 \(entry 1\) .* from 2 to 11"),
        ([3, 4, 1], [1, 2], IndexError, r"Key 1 \(entry 2\)"),
        ([3, 4, -(2**63)], [1, 2], IndexError, f"Key {-(2**63)} "),
        ([2**32 + 3, 4, 4], [1, 2], IndexError, f"Key {2**32 + 3} "),
        ([3, 4, 5], [4, -1], ValueError, r"sizes\[1\] is -1"),
        ([3, 4, 5], [1, 1], ValueError, "add up to 2, but there are 3 keys"),
        ([3, 4, 5], [2, 2**40], ValueError, f"add up to {2**40 + 2}"),
        ([3, 4, 5], [2**63 - 1, 2**63 - 1, 5], ValueError, f"add up to {2**64 + 3}"),
        ([3, 4, 5], [], ValueError, "add up to 0"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(keys, sizes, error, message, normalize, device):
    layer = nn.IndexLinear(10, 3, key_offset=-2, normalize=normalize)
    for training in (True, False):
        with pytest.raises(error, match=message):
            layer.train(training)(torch.tensor(keys), torch.ones(3), torch.tensor(sizes).long())
    assert not normalize or not layer.running_max.any()


def test_a_bad_key_deep_in_a_long_row_is_found(device):
    keys = torch.zeros(12_000, dtype=torch.int64)
    keys[9_001] = 10**12
    with pytest.raises(IndexError, match=r"\(entry 9001\)"):
        nn.IndexLinear(10, 2)(keys, torch.ones(12_000), torch.tensor([2, 11_998]))
