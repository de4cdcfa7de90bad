"""The optimisers and clipping, against PyTorch's own on dense gradients."""

import contextlib
import copy
import io
import pickle

import pytest
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.testing import assert_close

from rnnlab import nn, optim

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "momentum": 0.9, "dampening": 0.2}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"weight_decay": 0.1, "lr_decay": 0.3, "initial_accumulator_value": 0.5}),
    ("AdamW", {"weight_decay": 0.2}),
    ("AdamW", {"betas": (0.5, 0.3), "eps": 0.01, "amsgrad": True, "maximize": True}),
]
NAMES = ["SGD", "Adagrad", "AdamW"]


def two_layers(width=3, normalize=False, limit=12):
    layers = nn.IndexLinear(limit, width, normalize=normalize, std=1), torch.nn.Linear(width, 2)
    return torch.nn.Sequential(*layers).double()


def take_step(model, optimizer, rows):
    optimizer.zero_grad()
    model(rows).sin().sum().backward()
    optimizer.step()


@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_touched_rows_move_as_dense_ones_and_the_rest_wait(
    name, options, width, device, random_rows
):
    model = two_layers(width, normalize=True)
    twin = copy.deepcopy(model)
    table, bias, shift, *head = twin.parameters()
    ours = getattr(optim, name)(model.parameters(), lr=0.1, **options)
    groups = [{"params": [table, *head]}, {"params": [bias, shift], "weight_decay": 0}]
    theirs = getattr(torch.optim, name)(groups, lr=0.1, **options)
    for _ in range(4):
        rows = random_rows([3, 0, 4], 12)
        take_step(model, ours, rows)

        for dense, parameter in zip(twin.parameters(), model.parameters(), strict=True):
            dense.grad = parameter.grad.to_dense()
        waiting = ~torch.isin(torch.arange(12), rows.keys)
        before = {p: copy.deepcopy({"value": p.data, **theirs.state[p]}) for p in (table, shift)}
        theirs.step()
        for parameter, old in before.items():
            for key, now in {"value": parameter.data, **theirs.state[parameter]}.items():
                if key != "step":
                    now[waiting] = old[key][waiting] if key in old else 0
        assert_close(list(model.parameters()), list(twin.parameters()), rtol=0, atol=1e-12)


@pytest.mark.parametrize("extra", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_dense_models_get_the_same_bits_as_from_pytorch(name, options, extra):
    results = []
    for package in (optim, torch.optim):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 3)
        optimizer = getattr(package, name)(model.parameters(), lr=0.1, **options, **extra)
        for _ in range(3):
            take_step(model, optimizer, torch.randn(5, 4))
        results.append((model.state_dict(), optimizer.state_dict()["state"]))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [1, 21])
def test_a_row_is_rounded_once(dtype, width, device):
    table = torch.nn.Parameter(torch.randn(40, width, dtype=dtype))
    table.grad = torch.randn(40, width, dtype=dtype).to_sparse(1)
    expected = (table.float() - 0.5 * table.grad.to_dense().float()).to(dtype)
    optim.SGD([table], lr=0.5).step()
    assert torch.equal(table, expected)


@pytest.mark.parametrize("width", [1, 3, 64])
@pytest.mark.parametrize("normalize", [False, True])
def test_decay_applies_once_to_a_touched_row(width, normalize):
    """Torch7 decays once for each occurrence, with the wrong sign at one normalised output, and
    not at all where a key has never been seen in training."""
    layer = nn.IndexLinear(3, width, normalize=normalize, weight=torch.ones(3, width)).eval()
    optimizer = optim.SGD(layer.parameters(), lr=0.5, weight_decay=0.2)
    for _ in range(2):
        (0 * layer([[1, 1], [1]]).sum()).backward()
    optimizer.step()
    assert_close(layer.weight, torch.tensor([[1], [0.9], [1]]).expand(3, width))


def reloaded(layer, **options):
    layer.load_state_dict(copy.deepcopy(layer.state_dict()), **options)
    return layer


def by_swapping(change):
    def swap(layer):
        torch.__future__.set_swap_module_params_on_conversion(True)
        try:
            return change(layer)
        finally:
            torch.__future__.set_swap_module_params_on_conversion(False)

    return swap


CHANGES = {
    "new": lambda layer: layer,
    "deepcopy": copy.deepcopy,
    "pickle": lambda layer: pickle.loads(pickle.dumps(layer)),
    "to": lambda layer: layer.to(torch.float64),
    "through meta": lambda layer: layer.to("meta").to_empty(device="cpu"),
    "load": reloaded,
    "assign": lambda layer: reloaded(layer, assign=True),
    "swapping to": by_swapping(lambda layer: layer.double()),
    "swapping load": by_swapping(reloaded),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_bias_and_the_shift_are_spared_from_decay(change):
    layer = CHANGES[change](nn.IndexLinear(1, 1, normalize=True))
    for tensor in layer.state_dict().values():
        tensor.fill_(1)
    (0 * layer([0]).sum()).backward()
    optim.AdamW(layer.parameters(), lr=0.5, weight_decay=1).step()
    assert [layer.weight.item(), layer.bias.item(), layer.shift.item()] == [0.5, 1, 1]


@pytest.mark.parametrize("name", NAMES)
def test_accumulated_batches_equal_one_large_batch(name, device, random_rows):
    parts = [random_rows([3, 5], 12) for _ in range(3)]
    model = two_layers()
    twin = copy.deepcopy(model)
    take_step(
        twin, getattr(optim, name)(twin.parameters(), weight_decay=0.1), nn.SparseRows.stack(parts)
    )
    for rows in parts:
        model(rows).sin().sum().backward()
    getattr(optim, name)(model.parameters(), weight_decay=0.1).step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-12)


@pytest.mark.parametrize("norm_type", [1, 2, torch.inf])
@pytest.mark.parametrize("max_norm", [0.1, 1e3])
@pytest.mark.parametrize("source", ["IndexLinear", "Embedding"])
def test_clipping_equals_the_all_dense_one(source, max_norm, norm_type, device):
    """The keys are 3, 3 and 7. An `Embedding` leaves the two threes apart in its gradient."""
    model, keys = two_layers(), torch.tensor([7, 3, 3])
    twin = copy.deepcopy(model)
    if source == "IndexLinear":
        hidden = model[0](keys[:, None])
    else:
        hidden = torch.nn.functional.embedding(keys, model[0].weight, sparse=True) + model[0].bias
    model[1](hidden).sin().sum().backward()
    twin[1](twin[0].weight[keys] + twin[0].bias).sin().sum().backward()

    norm = optim.clip_grad_norm_(model.parameters(), max_norm, norm_type)
    assert_close(norm, torch.nn.utils.clip_grad_norm_(twin.parameters(), max_norm, norm_type))
    optim.SGD(model.parameters(), lr=1).step()
    torch.optim.SGD(twin.parameters(), lr=1).step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-12)


def test_clipping_reports_a_norm_that_is_not_finite():
    layer = nn.IndexLinear(4, 2)
    layer([1], [torch.inf]).sum().backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        optim.clip_grad_norm_(layer.weight, 1, error_if_nonfinite=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_without_keys_and_a_cleared_gradient_change_no_row(name, device):
    layer = nn.IndexLinear(4, 2)
    before, optimizer = (
        layer.weight.clone(),
        getattr(optim, name)(layer.parameters(), weight_decay=1),
    )
    layer([1]).sum().backward()
    optimizer.zero_grad(set_to_none=False)
    layer([[], []]).sum().backward()
    assert optim.clip_grad_norm_(layer.parameters(), 1, torch.inf) == 2
    optimizer.step()
    assert torch.equal(layer.weight, before)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize(("fused", "clip"), [(False, True), (True, False), (True, True)])
def test_a_grad_scaler_unscales_before_clipping_and_skips_overflows(
    fused, clip, device, random_rows
):
    rows, results = random_rows([3, 5], 12, torch.float32), []
    start = two_layers().float()
    for scale in (1.0, 256.0):
        model = copy.deepcopy(start)
        optimizer = optim.SGD(model.parameters(), lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler(device.type, init_scale=scale, backoff_factor=0.5)
        for factor in (1, torch.inf):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.float16):
                loss = model(rows).float().sum() * factor
            scaler.scale(loss).backward()
            if clip:
                scaler.unscale_(optimizer)
                optim.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == scale / 2
        results.append(
            torch.cat(
                [
                    (a - b).flatten()
                    for a, b in zip(model.parameters(), start.parameters(), strict=True)
                ]
            )
        )
    assert_close(*results)
    assert not clip or results[1].norm().item() == pytest.approx(0.1 * 0.5, rel=1e-4)


@pytest.mark.parametrize(("name", "options"), SETTINGS)
def test_a_checkpoint_and_its_schedule_resume_to_the_same_bits(name, options, random_rows):
    def start():
        model = two_layers(normalize=True)
        optimizer = getattr(optim, name)(model.parameters(), lr=0.1, **options)
        return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def train(run, batches):
        for rows in batches:
            take_step(*run[:2], rows)
            run[2].step()

    batches, first, second, file = (
        [random_rows([3, 5], 12) for _ in range(4)],
        start(),
        start(),
        io.BytesIO(),
    )
    train(first, batches[:2])
    torch.save([part.state_dict() for part in first], file)
    file.seek(0)
    for part, state in zip(second, torch.load(file, weights_only=True), strict=True):
        part.load_state_dict(state)
    train(first, batches[2:])
    train(second, batches[2:])
    assert_close(first[0].state_dict(), second[0].state_dict(), rtol=0, atol=0)


def test_a_scheduler_sets_the_rate_of_sparse_rows():
    layer = nn.IndexLinear(1, 1, init="zeros")
    optimizer = optim.SGD(layer.parameters(), lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    layer([0]).sum().backward()
    for _ in range(3):
        optimizer.step()
        scheduler.step()
    assert layer.weight.item() == layer.bias.item() == -1.75


@pytest.mark.parametrize("name", NAMES)
def test_a_closure_and_hooks_run_once_and_groups_can_be_added(name):
    getattr(torch.optim, name)([torch.zeros(1)])  # This puts hooks around the base class's step.
    layer, calls = nn.IndexLinear(4, 2, init="zeros"), []
    optimizer = getattr(optim, name)([layer.bias], lr=0.5)
    optimizer.add_param_group({"params": [layer.weight]})
    optimizer.register_step_post_hook(lambda *_: calls.append("hook"))

    def closure():
        calls.append("closure")
        layer([2]).sum().backward()
        return 7

    assert (optimizer.step(closure), calls) == (7, ["closure", "hook"])
    assert_close(layer.weight[2], torch.full((2,), -0.5))


@pytest.mark.parametrize(
    "register",
    [
        optim.SGD.register_step_pre_hook,
        optim.SGD.register_step_post_hook,
        lambda _, hook: register_optimizer_step_pre_hook(hook),
        lambda _, hook: register_optimizer_step_post_hook(hook),
    ],
    ids=["pre", "post", "global pre", "global post"],
)
def test_each_kind_of_hook_runs_while_it_is_registered(register):
    optimizer, calls = optim.SGD([torch.zeros(1)]), []
    optimizer.step()
    with register(optimizer, lambda caller, *_: calls.append(caller)):
        optimizer.step()
    optimizer.step()
    assert calls == [optimizer]


def test_the_profiler_sees_the_optimiser():
    optimizer = optim.SGD([torch.zeros(1)])
    with torch.profiler.profile() as profile:
        optimizer.zero_grad()
        optimizer.step()
    names = {event.name for event in profile.events()}
    assert {"Optimizer.zero_grad#SGD.zero_grad", "Optimizer.step#SGD.step"} <= names


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("name", "options"), [SETTINGS[0], SETTINGS[3]])
def test_stock_optimisers_work_on_the_layer(name, options, random_rows):
    model = two_layers(normalize=True)
    twin = copy.deepcopy(model)
    ours, stock = (
        getattr(optim, name)(model.parameters()),
        getattr(torch.optim, name)(twin.parameters()),
    )
    for _ in range(3):
        rows = random_rows([3, 5], 12)
        take_step(model, ours, rows)
        take_step(twin, stock, rows)
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-12)


def test_a_step_between_forward_and_backward_is_noticed():
    layer, values = nn.IndexLinear(4, 2), torch.ones(1, requires_grad=True)
    output = layer(torch.tensor([1]), values)
    layer([1]).sum().backward()
    optim.SGD(layer.parameters()).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_gradients_that_no_row_update_fits_are_refused(device):
    table = torch.nn.Parameter(torch.zeros(4, 2))
    table.grad = torch.ones(4, 2).to_sparse(2)
    with pytest.raises(ValueError, match="sparse in its rows alone"):
        optim.SGD([table]).step()
    table.grad = torch.sparse_coo_tensor([[4]], torch.ones(1, 2), (4, 2), check_invariants=False)
    with pytest.raises(IndexError, match="Key 4 "):
        optim.SGD([table]).step()


@pytest.mark.parametrize("name", NAMES)
def test_the_memory_of_a_step_follows_the_keys_and_not_the_table(name, random_rows):
    rows, allocated = random_rows([30] * 8, 2**20, torch.float32), []
    for limit in (2**20, 2**24):
        layer = nn.IndexLinear(limit, 1, normalize=True, init="zeros")
        optimizer = getattr(optim, name)(layer.parameters(), weight_decay=0.1)
        take_step(layer, optimizer, rows)
        with torch.profiler.profile(profile_memory=True) as profile:
            layer(rows).sum().backward()
            optim.clip_grad_norm_(layer.parameters(), 1)
            optimizer.step()
        allocated.append(sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()))
    assert 0 < allocated[0] == allocated[1] < 2**18


@pytest.mark.parametrize("team", [1, 3])
@pytest.mark.parametrize(
    ("width", "options", "stores_gradient"),
    [
        (1, {}, False),
        (19, {"maximize": True}, False),
        (3, {"momentum": 0.5}, True),
        (3, {"weight_decay": 0.1}, True),
    ],
)
def test_updating_in_backward_equals_a_step(
    width, options, stores_gradient, team, threads, random_rows
):
    threads(team)
    model, rows = (
        two_layers(width, normalize=True, limit=500),
        random_rows([0, 5000, 0, 7, 4000], 480),
    )
    model[0].key_offset = 20
    twin = copy.deepcopy(model)
    take_step(twin, optim.SGD(twin.parameters(), **options), rows)
    optimizer = optim.SGD(model.parameters(), **options)
    with optimizer.update_in_backward():
        model(rows).sin().sum().backward()
    assert (model[0].weight.grad is not None) == stores_gradient
    optimizer.step()
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-12)
    model(rows).sum().backward()
    assert model[0].weight.grad is not None


def test_tables_whose_gradients_share_memory_are_clipped_once():
    a, b = (torch.nn.Embedding(9, 4, sparse=True) for _ in range(2))
    ((a(torch.tensor([7])) + b(torch.tensor([2]))) * torch.full((1, 4), 9.0)).sum().backward()
    optim.clip_grad_norm_([a.weight, b.weight], 1.0)
    norm = torch.cat([a.weight.grad.to_dense(), b.weight.grad.to_dense()]).norm()
    torch.testing.assert_close(norm, torch.tensor(1.0))


def test_updating_in_backward_a_layer_that_is_called_twice():
    keys, values, tables = torch.randint(9, (2, 4, 3)), torch.randn(2, 4, 3), []
    for fused in (False, True):
        torch.manual_seed(0)
        layer = nn.IndexLinear(9, 3, normalize=True, std=1)
        optimizer = optim.SGD(layer.parameters(), lr=0.1)
        with optimizer.update_in_backward() if fused else contextlib.nullcontext():
            for _ in range(2):
                optimizer.zero_grad()
                (layer(keys[0], values[0]) * layer(keys[1], values[1])).sum().backward()
                optimizer.step()
        tables.append(layer.state_dict())
    torch.testing.assert_close(*tables)
