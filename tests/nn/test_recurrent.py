"""`Recurrent`, the cells and stacks, against `torch.nn` and against loops written out here."""

import subprocess
import sys

import pytest
import torch
from agreement import assert_agrees, random_state, sequence
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from rnnlab import nn

BACKENDS = pytest.mark.parametrize("backend", nn.BACKENDS)
STOCK = {
    "lstm": lambda: torch.nn.LSTM(5, 19),
    "gru": lambda: torch.nn.GRU(5, 19),
    "rnn": lambda: torch.nn.RNN(5, 19),
    "relu without bias": lambda: torch.nn.RNN(5, 19, nonlinearity="relu", bias=False),
    "three layers": lambda: torch.nn.LSTM(5, 19, num_layers=3),
    "batch first": lambda: torch.nn.GRU(5, 19, batch_first=True),
    "projected": lambda: torch.nn.LSTM(5, 21, proj_size=19),
    "bidirectional": lambda: torch.nn.GRU(5, 19, 2, bidirectional=True, batch_first=True),
    "dropout": lambda: torch.nn.GRU(5, 19, num_layers=2, dropout=0.5).eval(),
}


def stack():
    return nn.MultiRNNCell([nn.LSTMCell(5, 19), nn.MultiRNNCell([nn.GRUCell(19, 19)])]).double()


@BACKENDS
@pytest.mark.parametrize("name", STOCK)
def test_from_torch_gives_the_same_outputs_and_gradients(name, backend):
    stock, x = STOCK[name]().double(), sequence(6, 3, 5)
    layer = nn.Recurrent.from_torch(stock, backend)
    (y, state), (expected, expected_state) = layer(x), stock(x)
    assert_close(y, expected)
    by_layer = zip(*tree_leaves(expected_state), strict=True)
    assert_close(tree_leaves(state), tree_leaves(list(by_layer)))
    seed = torch.randn_like(y)
    assert_close(
        torch.autograd.grad(y, [x, *layer.parameters()], seed),
        torch.autograd.grad(expected, [x, *stock.parameters()], seed),
    )
    assert layer.training == stock.training
    assert next(layer.parameters()).data_ptr() != next(stock.parameters()).data_ptr()


def test_layer_norm_lstm_follows_its_equations():
    cell = nn.LSTMCell(3, 4, layer_norm=True).double()
    for weight in cell.parameters():
        torch.nn.init.normal_(weight)
    x, h, c = sequence(2, 3), sequence(2, 4), sequence(2, 4)

    def norm(v, gain):
        return gain * (v - v.mean(1, keepdim=True)) / (v.var(1, False, keepdim=True) + 1e-5).sqrt()

    gates = norm(x @ cell.weight_ih.T, cell.norm_ih.weight) + cell.bias_ih + cell.bias_hh
    i, f, g, o = (gates + norm(h @ cell.weight_hh.T, cell.norm_hh.weight)).split(4, 1)
    new_c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    new_h = o.sigmoid() * (norm(new_c, cell.norm_cell.weight) + cell.norm_cell.bias).tanh()
    assert_close(cell(x, (h, c)), (new_h, (new_h, new_c)))


@BACKENDS
def test_twelve_steps_equal_five_then_seven(backend):
    layer, x = nn.Recurrent(stack(), backend), sequence(12, 3, 5)
    start = random_state(layer.cell, 3)
    first, middle = layer(x[:5], start)
    second, end = layer(x[5:], middle)
    assert_close((torch.cat([first, second]), end), layer(x, start))


@BACKENDS
def test_padding_anywhere_changes_nothing(backend):
    """Row 0 is padded on the right, 1 on the left, 2 in between; row 3 is empty."""
    layer, alone = nn.Recurrent(stack(), backend), sequence(3, 1, 5)
    start = random_state(layer.cell, 1)
    mask = torch.tensor([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 1], [0] * 5]).bool()
    x = torch.full((4, 5, 5), torch.nan, dtype=torch.float64)
    x[mask] = alone[:, 0].repeat(3, 1)

    y, state = layer(x.transpose(0, 1), tree_map(lambda s: s.expand(4, -1), start), mask.t())
    expected, end = nn.Recurrent(layer.cell, "eager")(alone, start)
    assert_close(y.transpose(0, 1)[mask], expected[:, 0].repeat(3, 1))
    assert (y[~mask.t()] == 0).all()
    assert_close(state, tree_map(lambda e, s: torch.cat([e, e, e, s]), end, start))
    weights = list(layer.parameters())
    assert_close(
        torch.autograd.grad(y.sum(), weights), torch.autograd.grad(3 * expected.sum(), weights)
    )


@BACKENDS
def test_a_reset_starts_a_row_afresh(backend):
    layer, x = nn.Recurrent(stack(), backend), sequence(7, 2, 5)
    start, reset = random_state(layer.cell, 2), torch.zeros(7, 2, dtype=torch.bool)
    reset[3, 1] = True
    y, _ = layer(x, start, reset=reset)
    plain = nn.Recurrent(layer.cell, "eager")
    assert_close(y[:, 0], plain(x, start)[0][:, 0])
    assert_close(y[3:, 1], plain(x[3:])[0][:, 1])


def test_a_stack_keeps_a_state_for_each_cell():
    cell, x = stack(), sequence(4, 2, 5)
    y, (lower, (upper,)) = nn.Recurrent(cell, "eager")(x)
    middle, expected_lower = nn.Recurrent(cell.cells[0], "eager")(x)
    assert_close((y, upper), nn.Recurrent(cell.cells[1].cells[0], "eager")(middle))
    assert_close(lower.cell, expected_lower.cell)


@pytest.mark.parametrize(
    ("shape", "is_amd", "runs"),
    [
        ((4, 2, 19), False, "compiled"),
        ((2, 2, 19), False, "compiled"),
        ((9, 8, 129), False, "library"),
        ((3, 2, 129), True, "compiled"),
        ((3, 2, 257), True, "library"),
    ],
)
@pytest.mark.parametrize("layers", [1, 2])
def test_auto_leaves_wide_lstms_to_pytorch(shape, is_amd, runs, layers, monkeypatch):
    monkeypatch.setattr("rnnlab.kernels.cpu.machine.IS_AMD", is_amd)
    monkeypatch.setattr("rnnlab.kernels.cpu.machine.BLAS_IS_SLOW", False)
    layer = nn.Recurrent.from_torch(torch.nn.LSTM(5, shape[2], layers))
    x = sequence(*shape[:2], 5, dtype=torch.float32)
    assert_agrees(layer, x, random_state(layer.cell, shape[1], torch.float32), runs=runs)
    assert layer.explain(x, mask=torch.ones(shape[:2], dtype=torch.bool)).backend != "library"


def test_a_short_call_compiles_only_if_its_loops_do_all_the_work():
    cell, x = nn.GRUCell(5, 19).double(), sequence(2, 2, 5)
    assert_agrees(nn.Recurrent(cell), x, runs="compiled")
    assert_agrees(nn.Recurrent(cell), x, runs="eager", lengths=[2, 1])
    with_head = nn.MultiRNNCell([cell, torch.nn.Linear(19, 3).double()])
    assert_agrees(nn.Recurrent(with_head), x, runs="eager")


def test_a_subclass_of_the_lstm_runs_its_own_step():
    class Halved(nn.LSTMCell):
        def forward(self, x, state):
            return super().forward(F.relu(x) / 2, state)

    assert_agrees(nn.Recurrent(Halved(5, 19)), torch.randn(4, 2, 5), runs="compiled")


X = torch.zeros(4, 2, 5)


@BACKENDS
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(5),), r"\[time, batch, ...\]"),
        ((X[:0],), "no steps"),
        ((X, torch.zeros(2, 19)), "state must be a tuple of 2, got a tensor"),
        ((X, (torch.zeros(1, 2, 19),) * 2), r"state\[0\] must be a tensor of shape \[2, 19\]"),
        ((X, None, torch.ones(2, 4).bool()), r"mask must be .*\[4, 2\]"),
        ((X, None, None, torch.ones(4, 2)), "reset must be boolean"),
        ((torch.zeros(4, 2, 6),), "5.*6|6.*5"),
    ],
)
def test_bad_arguments_are_named(backend, arguments, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        nn.Recurrent(nn.LSTMCell(5, 19), backend)(*arguments)


def test_bad_constructors_are_named():
    with pytest.raises(ValueError, match="auto, compiled, eager; got 'fast'"):
        nn.Recurrent(nn.GRUCell(2, 2), backend="fast")
    with pytest.raises(TypeError, match="from_torch"):
        nn.Recurrent(torch.nn.LSTM(2, 2))
    with pytest.raises(ValueError, match="hidden_size must be a positive"):
        nn.GRUCell(2, 0)
    with pytest.raises(TypeError, match="whole sequences"):
        nn.MultiRNNCell([nn.Recurrent(nn.GRUCell(2, 2))])


def test_the_layers_import_nothing_heavy():
    heavy = ["numba", "hydra", "pytorch_lightning", "torch._dynamo"]
    script = f"import sys, rnnlab.nn; sys.exit(any(name in sys.modules for name in {heavy}))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_mask_holds_a_state_that_the_cell_updates_in_place():
    class Counter(nn.Cell):
        def initial_state(self, batch_size):
            return {"total": torch.zeros(batch_size, 1)}

        def forward(self, x, state):
            state["total"] = state["total"] + x
            return state["total"], state

    for backend in ("eager", "auto"):
        _, state = nn.Recurrent(Counter(), backend)(torch.ones(4, 1, 1), lengths=[1])
        assert state["total"].item() == 1


@pytest.mark.parametrize(
    "cell",
    [
        nn.LSTMCell(5, 70),
        nn.MultiRNNCell([nn.GRUCell(5, 19), torch.nn.Linear(19, 3), torch.nn.Tanh()]),
    ],
)
def test_results_are_the_callers_to_change(cell):
    x, results = sequence(4, 2, 5, dtype=torch.float32), []
    for backend in ("eager", "auto"):
        y, state = nn.Recurrent(cell, backend)(x)
        results.append(torch.autograd.grad(y.relu_().sum(), x))
        tree_map(torch.Tensor.detach_, state)
    assert_close(*results)


@BACKENDS
def test_every_steps_state_and_a_learned_start(backend):
    cell, x = nn.LSTMCell(5, 19).double(), sequence(5, 3, 5)
    layer = nn.Recurrent(cell, backend, return_states=True, learn_initial_state=True)
    start = [torch.nn.init.normal_(offset) for offset in layer.learned_state.parameters()]
    (y, states), _ = layer(x)
    state, memories = tuple(s.expand(3, -1) for s in start), []
    for step in x:
        _, state = cell(step, state)
        memories.append(state.cell)
    assert_close((states.hidden, states.cell), (y, torch.stack(memories)))
    expected = torch.autograd.grad(torch.stack(memories).sum(), start)
    assert_close(torch.autograd.grad(states.cell.sum(), start), expected)


@BACKENDS
def test_the_decoder_reads_its_own_output(backend):
    cell, x = nn.GRUCell(19, 19).double(), sequence(3, 19)
    y, state = nn.RecurrentDecoder(cell, 5, backend)(x)
    outputs, h = [x], cell.initial_state(3)
    for _ in range(5):
        output, h = cell(outputs[-1], h)
        outputs.append(output)
    assert_close((y, state), (torch.stack(outputs[1:]), h))
    assert_close(torch.autograd.grad(y[-1].sum(), x), torch.autograd.grad(h.sum(), x))
    with pytest.raises((ValueError, nn.CompileError), match=r"size \[4\] and the output \[19\]"):
        nn.RecurrentDecoder(nn.GRUCell(4, 19), 5, backend)(torch.ones(2, 4))
