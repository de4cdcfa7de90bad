"""A layer never runs code that no longer matches its cell, and steps aside where it must."""

import random
import sys
import types
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from agreement import FunctionCell, assert_agrees, observe, sequence
from routes import whole_products
from torch.autograd.functional import jacobian
from torch.nn.utils import parametrizations, prune

from rnnlab import nn
from rnnlab.compiler import planner
from rnnlab.nn.repeats import MAX_CHANGES

GLOBAL_GAIN = 1.5
SETTINGS = None


class Leaky(nn.Cell):
    def __init__(self):
        super().__init__()
        self.mix, self.leak = torch.nn.Linear(6, 6), 0.5

    def initial_state(self, batch_size):
        return self.zeros(batch_size, 6)

    def forward(self, x, h):
        h = self.leak * h + (x + self.mix(h)).tanh()
        return h, h


class Tunable(nn.Cell):
    class_gain = 1.1

    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(6, 6)
        self.drop = torch.nn.Dropout(0.25)
        self.temperature = 0.9
        self.settings = {"gains": [1.2], "more": types.SimpleNamespace(gain=1.3)}
        self.array = np.array([1.4])
        self.offset = torch.randn(6, dtype=torch.float64)
        self.register_buffer("shift", torch.randn(6))
        self.activation = torch.tanh
        self.double()

    def initial_state(self, batch_size):
        return self.zeros(batch_size, 6)

    def forward(self, x, h):
        gain = self.settings["gains"][0] * self.settings["more"].gain * float(self.array[0])
        gain *= self.class_gain * GLOBAL_GAIN / self.temperature
        h = self.activation(gain * self.mix(h) + self.drop(x) + self.offset + self.shift)
        return h, h


CHANGES = {
    "weight in place": lambda cell, patch: cell.mix.weight.data.mul_(2),
    "weight replaced": lambda cell, patch: patch.setattr(
        cell.mix, "weight", torch.nn.Parameter(torch.eye(6).double())
    ),
    "submodule": lambda cell, patch: patch.setattr(cell, "mix", torch.nn.Linear(6, 6).double()),
    "buffer": lambda cell, patch: cell.shift.add_(1),
    "tensor attribute": lambda cell, patch: patch.setattr(cell, "offset", cell.offset + 1),
    "number": lambda cell, patch: patch.setattr(cell, "temperature", 0.3),
    "list item": lambda cell, patch: cell.settings["gains"].__setitem__(0, 0.1),
    "nested object": lambda cell, patch: patch.setattr(cell.settings["more"], "gain", 0.1),
    "array": lambda cell, patch: cell.array.fill(0.1),
    "class attribute": lambda cell, patch: patch.setattr(Tunable, "class_gain", 0.1),
    "global": lambda cell, patch: patch.setitem(globals(), "GLOBAL_GAIN", 0.1),
    "function": lambda cell, patch: patch.setattr(cell, "activation", torch.sin),
    "method": lambda cell, patch: patch.setattr(Tunable, "forward", lambda s, x, h: (x + h,) * 2),
    "dropout rate": lambda cell, patch: patch.setattr(cell.drop, "p", 0.7),
    "evaluation": lambda cell, patch: cell.eval(),
    "parametrization": lambda cell, patch: parametrizations.orthogonal(cell.mix),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_at_the_next_call(name, monkeypatch):
    layer, x = nn.Recurrent(Tunable()), sequence(4, 3, 6)
    before, _ = assert_agrees(layer, x, runs="compiled")
    CHANGES[name](layer.cell, monkeypatch)
    after, _ = assert_agrees(layer, x, runs="compiled")
    assert not torch.allclose(before, after)


def test_a_closure_is_watched():
    gain = 1.5
    layer, x = nn.Recurrent(FunctionCell(lambda h: (gain * h).tanh())), sequence(4, 3, 6)
    assert_agrees(layer, x, runs="compiled")
    gain = 0.3
    assert_agrees(layer, x, runs="compiled")


def test_annealing_compiles_nothing_new():
    layer, x, sources = nn.Recurrent(Tunable()), sequence(4, 3, 6), set()
    for layer.cell.temperature in (0.9, 0.8, 0.7):
        sources.add(layer.explain(x).source)
    assert len(sources) == 1


def test_dtype_and_requires_grad_may_change():
    layer = nn.Recurrent(nn.GRUCell(5, 19), "compiled").requires_grad_(False)
    assert not layer(torch.randn(4, 3, 5))[0].requires_grad
    layer.requires_grad_(True)
    assert_agrees(layer, torch.randn(4, 3, 5))
    assert_agrees(layer.double(), sequence(4, 3, 5))
    layer.cell.weight_hh.requires_grad_(False)
    assert_agrees(layer, sequence(4, 3, 5))


class Counting(FunctionCell):
    def __init__(self):
        super().__init__(torch.tanh)
        self.steps, self.seen = 0, []
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x, h):
        self.effect(self, h)
        return super().forward(x + self.steps + len(self.seen) + self.total, h)


@pytest.mark.parametrize(
    "effect",
    [
        lambda cell, h: setattr(cell, "steps", cell.steps + 1),
        lambda cell, h: cell.seen.append(h),
        lambda cell, h: cell.total.add_(1),
        lambda cell, h: setattr(cell, "total", cell.total + 1),
    ],
)
def test_side_effects_happen_once_a_step(effect):
    x, outputs = sequence(4, 3, 6), []
    for backend in ("auto", "eager"):
        cell = Counting()
        cell.effect = effect
        outputs.append([nn.Recurrent(cell, backend)(x) for _ in range(2)])
        assert cell.steps + len(cell.seen) + cell.total == 8
    torch.testing.assert_close(*outputs)


def test_batch_norm_updates_its_statistics_at_every_step():
    cell = FunctionCell(torch.nn.BatchNorm1d(6)).double()
    layer, x = nn.Recurrent(cell), sequence(4, 3, 6)
    layer(x)
    assert cell.function.num_batches_tracked == 4
    assert_agrees(layer.eval(), x)


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_other_generators_draw_at_every_step(draw):
    cell, x, outputs = FunctionCell(lambda h: h * draw()), sequence(4, 3, 6), []
    for backend in ("auto", "eager"):
        random.seed(0), np.random.seed(0)
        outputs.append(nn.Recurrent(cell, backend)(x))
    torch.testing.assert_close(*outputs)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return (h > 0).to(h)

    @staticmethod
    def backward(ctx, grad):
        return grad * 0.3


def with_tensor_hook(h):
    h = h.tanh()
    h.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    return h


def through_another_view(h):
    h = h * 1
    h.view(-1, 2, 3).tanh_()
    return h


UNTRACEABLE = {
    "values of a tensor": lambda h: h.tanh() if h.sum() > 0 else h.sin(),
    "tolist": lambda h: h * max(h[0].tolist()),
    "Spike is an autograd.Function": lambda h: Spike.apply(h),
    "register_hook": with_tensor_hook,
    "another view": through_another_view,
}


@pytest.mark.parametrize("cause", UNTRACEABLE)
def test_what_cannot_be_traced_runs_eagerly(cause):
    layer, x = nn.Recurrent(FunctionCell(UNTRACEABLE[cause])), sequence(5, 3, 6)
    assert_agrees(layer, x, runs="eager")
    layer.backend = "compiled"
    with pytest.raises(nn.CompileError, match=cause):
        layer(x)


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_hooks_see_every_step(cell):
    layer, x, calls = nn.Recurrent(cell(5, 19)), torch.randn(4, 3, 5), []
    layer(x)
    with layer.cell.register_forward_hook(lambda *_: calls.append(1)):
        layer(x)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        layer(x)
    assert len(calls) == 4 + 5 and layer.explain(x).backend != "eager"
    prune.l1_unstructured(layer.cell, "weight_hh", 0.5)
    assert_agrees(layer, x, runs="eager")


def test_second_backward_is_right_and_double_backward_is_an_error():
    layer, x = nn.Recurrent(nn.GRUCell(5, 19).double()), sequence(4, 3, 5)
    loss = layer(x)[0].square().sum()
    first, second = (torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match=r"no second derivative.*backend='eager'"):
        torch.autograd.grad(loss, x, create_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("route", [nullcontext, whole_products])
@pytest.mark.parametrize(("steps", "lengths"), [(1, None), (4, None), (4, [4, 1])])
def test_a_batch_of_gradients_is_an_error_that_names_the_remedy(steps, lengths, route):
    layer, x = nn.Recurrent(nn.GRUCell(5, 19).double(), "compiled"), sequence(steps, 2, 5)

    def run(x):
        return layer(x, lengths=lengths)[0]

    with route():
        one_by_one, y = jacobian(run, x), run(x)
        with pytest.raises(RuntimeError, match=r"one gradient at a time.*backend='eager'"):
            jacobian(run, x, vectorize=True)
        with pytest.raises(RuntimeError, match="one gradient at a time"):
            torch.vmap(lambda seed: torch.autograd.grad(y, x, seed))(torch.stack([y, y]).detach())
    layer.backend = "eager"
    torch.testing.assert_close(jacobian(run, x, vectorize=True), one_by_one)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("changing", ["number", "batch"])
def test_short_calls_stop_tracing_while_they_keep_changing(training, changing, monkeypatch):
    traces, trace_step = [], planner.trace_step
    monkeypatch.setattr(planner, "trace_step", lambda *a: traces.append(1) or trace_step(*a))
    cell = Leaky().double()
    layer, plain = nn.Recurrent(cell), nn.Recurrent(cell, "eager")
    with torch.set_grad_enabled(training):
        for step in range(3 * MAX_CHANGES):
            if step == MAX_CHANGES:
                assert traces
                traces.clear()
            cell.leak = 1 / (step + 2) if changing == "number" else 0.5
            x = sequence(1, 30 - step if changing == "batch" else 2, 6)
            torch.testing.assert_close(layer(x), plain(x))
        assert not traces
        assert layer.explain(x).backend == "compiled"


def test_under_a_tape_a_short_call_ignores_earlier_calls():
    """Or a resumed run would round otherwise than the one that it continues."""
    layer, x = nn.Recurrent(Leaky().double()), sequence(1, 2, 6)
    with nn.Tape():
        for step in range(MAX_CHANGES + 2):
            layer.cell.leak = 1 / (step + 2)
            assert layer.explain(x).backend == "compiled"


def test_short_validations_between_training_steps_ignore_each_other():
    layer, x = nn.Recurrent(Leaky().double()), sequence(2, 2, 6)
    for _ in range(MAX_CHANGES + 2):
        with nn.Tape():
            layer.train()(x, lengths=[2, 1])
        assert layer.eval().explain(x).backend == "compiled"


def test_double_backward_is_right_where_loops_run_in_pytorch():
    cell = nn.MultiRNNCell([torch.nn.Linear(3, 6), FunctionCell(lambda h: h.cumprod(1).tanh())])
    layer = nn.Recurrent(cell.double())
    assert torch.autograd.gradgradcheck(lambda x: layer(x)[0], [sequence(3, 2, 3)], fast_mode=True)


def test_changing_a_weight_before_backward_is_an_error():
    layer = nn.Recurrent(nn.GRUCell(5, 19).double())
    y, _ = layer(sequence(4, 3, 5))
    with torch.no_grad():
        layer.cell.weight_hh.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_auto_works_under_pytorchs_transforms():
    layer, x = nn.Recurrent(nn.GRUCell(5, 19)), sequence(4, 3, 5, dtype=torch.float32)
    (expected,) = torch.autograd.grad(layer(x)[0].sum(), x)
    torch.testing.assert_close(torch.func.grad(lambda x: layer(x)[0].sum())(x), expected)
    torch.testing.assert_close(torch.vmap(layer)(x[None])[0][0], layer(x)[0])
    checkpointed = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)[0]
    torch.testing.assert_close(torch.autograd.grad(checkpointed.sum(), x)[0], expected)
    torch.testing.assert_close(observe(torch.compile(layer, backend="eager"), x), observe(layer, x))
    torch.testing.assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))


def test_torch_compile_leaves_the_loop_to_the_layer():
    layer, graphs = nn.Recurrent(nn.GRUCell(5, 19), "eager"), []
    compiled = torch.compile(layer, backend=lambda graph, _: graphs.append(graph) or graph)
    for x in torch.randn(4, 3, 5), torch.randn(6, 3, 5):
        torch.testing.assert_close(compiled(x), layer(x))
    assert not graphs


def test_auto_works_in_bfloat16():
    layer, x = nn.Recurrent(nn.GRUCell(5, 19)).bfloat16(), torch.randn(40, 3, 5).bfloat16()
    assert "not torch.bfloat16" in layer.explain(x).reason
    torch.testing.assert_close(layer(x), nn.Recurrent(layer.cell, "eager")(x))


def test_checkpointing_may_be_a_layers_first_call():
    layer, x = nn.Recurrent(nn.GRUCell(5, 19).double()), sequence(4, 3, 5)
    y, _ = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in (y, layer(x)[0])))


@pytest.mark.parametrize("make", [torch.tensor, torch.Tensor])
def test_a_tensor_copied_into_a_constant_stays_live(make):
    gain = torch.tensor(0.5)
    layer, x = nn.Recurrent(FunctionCell(lambda h: h.tanh() * make([gain]))), sequence(4, 3, 6)
    assert_agrees(layer, x)
    gain.fill_(0.9)
    assert_agrees(layer, x)


@pytest.mark.parametrize("route", ["attribute", "import", "getattr"])
def test_settings_in_another_module_are_watched(route, monkeypatch):
    settings = types.ModuleType("users_settings")
    settings.GAIN = 0.5
    monkeypatch.setitem(sys.modules, "users_settings", settings)
    monkeypatch.setitem(globals(), "SETTINGS", settings)

    def imported(h):
        from users_settings import GAIN

        return h.tanh() * GAIN

    function = {
        "attribute": lambda h: h.tanh() * settings.GAIN,
        "import": imported,
        "getattr": lambda h: h.tanh() * getattr(SETTINGS, "GAIN", 1),
    }[route]
    layer, x = nn.Recurrent(FunctionCell(function)), sequence(4, 3, 6)
    assert_agrees(layer, x, runs="compiled")
    settings.GAIN = 0.9
    assert_agrees(layer, x, runs="compiled")


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect_at_the_next_single_step(name, monkeypatch):
    cell, x = Tunable().eval(), torch.randn(3, 6).double()
    stream, state = nn.Stateful(cell), cell.initial_state(3)
    for change in (lambda *_: None, lambda *_: None, CHANGES[name], lambda *_: None):
        change(cell, monkeypatch)
        expected, state = cell(x, state)
        torch.testing.assert_close(stream.step(x), expected)
