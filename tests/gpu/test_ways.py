"""Each way of running a loop on a GPU: in the interpreter, and on a card where there is one."""

import gc

import pytest
import torch
from agreement import FunctionCell, assert_agrees, flags, observe, random_state, sequence
from catalogue import CELLS, build, inputs, wrappers
from routes import whole_products
from torch.utils._pytree import tree_leaves

from rnnlab import nn
from rnnlab.compiler import spans, target
from rnnlab.compiler.gpu import scan
from rnnlab.nn.cells.library import side_by_side


def loop_line(layer, x, **options):
    return next(line for line in layer.explain(x, **options).stages if line.startswith("loop"))


def only(kernels, way):
    if not kernels.endswith(way):
        pytest.skip("another way's")


class Linear(nn.Cell):
    """Linear in its states in each form that the scan knows, with learned factors and a scalar."""

    def __init__(self, width):
        super().__init__()
        self.decay = torch.nn.Parameter(torch.rand(width))

    def initial_state(self, batch_size):
        return self.zeros(batch_size, len(self.decay)), self.zeros(batch_size, 1)

    def forward(self, x, state):
        h, total = state
        mixed = h + x.sigmoid() * (x - h * self.decay)
        h = torch.where(x > 1, x, -mixed / (1 + x * x)).masked_fill(x < -1.5, 0.5)
        return (h.tanh() * state[0], 0.9 * total), (h, 0.9 * total + x[:, :1])


@pytest.mark.parametrize("steps", [1, scan.RUN + 1, scan.RUN * scan.RUNS + 3])
@pytest.mark.parametrize("masked", [False, True])
def test_a_linear_cycle_is_a_scan(triton_kernels, steps, masked):
    only(triton_kernels, "triton")
    cell, x = Linear(scan.COLUMNS + 3).double(), sequence(steps, 2, scan.COLUMNS + 3)
    layer, options = nn.Recurrent(cell, "compiled"), flags(steps, 2) if masked else {}
    loops = [line for line in layer.explain(x, **options).stages if line.startswith("loop")]
    assert len(loops) == 2 and all("loop, a parallel scan" in line for line in loops)
    assert_agrees(layer, x, random_state(cell, 2), **options)


@pytest.mark.parametrize("start", [0.0, 3.0, -3.0])
def test_min_gru_scans_from_any_state(triton_kernels, start):
    """The reference is float64: terms of 1,000 cancel in the weight's gradient, which leaves the
    plain loop itself off by 1e-3 in float32."""
    only(triton_kernels, "triton")
    layer, x = nn.Recurrent(nn.MinGRUCell(3, 5), "compiled"), 30 * torch.randn(150, 1, 3)
    assert "a parallel scan" in loop_line(layer, x)
    single = observe(layer, x.requires_grad_(), h := torch.full((1, 5), start))
    arguments = x.detach().double().requires_grad_(), h.double()
    y, h = assert_agrees(layer.double(), *arguments)
    assert y.isfinite().all() and torch.equal(y[-1], h)
    assert error_of(single, observe(layer, *arguments)) < 1e-5
    torch.testing.assert_close(single["results"], (y.float(), h.float()), rtol=1e-4, atol=1e-4)


def test_a_reset_drops_a_nan_and_a_shut_gate_does_not(triton_kernels):
    layer, x = nn.Recurrent(nn.MinGRUCell(1, 2), "compiled"), torch.randn(20, 2, 1)
    torch.nn.init.ones_(layer.cell.gates.weight)
    x[2], x[9] = torch.nan, 1e4
    reset = torch.zeros(20, 2, dtype=torch.bool)
    reset[6, 0] = True
    y, _ = layer(x, reset=reset)
    assert y[6:, 0].isfinite().all() and y[2:, 1].isnan().all()


@pytest.mark.parametrize(
    "function", [torch.tanh, lambda h: h * h.detach() / 4, lambda h: h.roll(3, 1), lambda h: 1 / h]
)
def test_what_only_looks_linear_is_no_scan(triton_kernels, function):
    layer, x = nn.Recurrent(FunctionCell(function), "compiled"), sequence(6, 2, 6)
    assert not loop_line(layer, x).startswith(("loop, a parallel", "loop, forward a parallel"))
    assert_agrees(layer, x, sequence(2, 6))


@pytest.mark.parametrize(
    ("cell", "width", "reason"),
    [
        (lambda: nn.LSTMCell(3, 70), 3, "512 KiB of weights do not fit in registers"),
        (lambda: FunctionCell(lambda h: h.roll(1, 1).tanh(), 40), 40, "more than 16 tiles"),
    ],
)
def test_what_does_not_fit_takes_the_next_way_and_says_why(triton_kernels, cell, width, reason):
    only(triton_kernels, "triton")
    layer, x = nn.Recurrent(cell().double(), "compiled"), sequence(3, 2, width)
    assert "a CUDA graph" in loop_line(layer, x) and reason in loop_line(layer, x)
    assert_agrees(layer, x)


def test_with_no_way_left_auto_loops_in_pytorch(triton_kernels, monkeypatch):
    monkeypatch.setenv("RNNLAB_GPU_WAYS", "scan")
    layer, x = nn.Recurrent(nn.GRUCell(3, 4).double()), sequence(4, 2, 3)
    assert_agrees(layer, x, runs="hoisted")
    assert "does not pass linearly" in layer.explain(x).reason


def test_auto_chooses_only_what_has_passed_on_a_card(triton_kernels, monkeypatch):
    monkeypatch.delenv("RNNLAB_GPU_WAYS")
    layer, x = nn.Recurrent(nn.MinGRUCell(3, 4)), torch.randn(4, 2, 3)
    monkeypatch.setattr(target, "PROVEN_WAYS", ())
    assert layer.explain(x).backend == "eager" and "RNNLAB_GPU_WAYS" in layer.explain(x).reason
    assert "a parallel scan" in loop_line(nn.Recurrent(layer.cell, "compiled"), x)
    monkeypatch.setattr(target, "PROVEN_WAYS", ("persistent",))
    assert "one persistent kernel" in loop_line(layer, x)
    monkeypatch.setenv("RNNLAB_GPU_WAYS", "presistent")
    with pytest.raises(ValueError, match="'presistent' is none of"):
        layer(x)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "make",
    [nn.LSTMCell, nn.GRUCell, nn.RNNCell, lambda *a, **k: nn.RNNCell(*a, "relu", **k)],
    ids=["lstm", "gru", "tanh", "relu"],
)
def test_plain_cells_take_cudnn_where_no_persistent_kernel_fits(
    triton_kernels, monkeypatch, make, bias
):
    only(triton_kernels, "triton")
    monkeypatch.setenv("RNNLAB_GPU_WAYS", "all")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    layer, x = nn.Recurrent(make(3, 70, bias=bias)), sequence(4, 2, 3, dtype=torch.float32)
    assert_agrees(layer, x, random_state(layer.cell, 2, torch.float32), runs="library")
    assert "cuDNN" in layer.explain(x).reason
    assert layer.explain(x, **flags(4, 2)).backend == "compiled"


def test_cudnn_gets_its_weights_in_one_block():
    stock = torch.nn.GRU(3, 4)
    weights = side_by_side(list(stock.parameters()))
    torch.testing.assert_close(weights, list(stock.parameters()))
    assert [w.storage_offset() for w in weights] == [0, 36, 84, 96]


def test_a_gpus_dropout_leaves_the_loop(kernels):
    cell = FunctionCell(lambda h: torch.native_dropout(h.tanh(), 0.3, True)[0])
    assert_agrees(cell, sequence(4, 3, 6), runs="compiled")


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.MinGRUCell])
def test_wrappers_agree(triton_kernels, cell):
    cell = cell(5, 4)
    for wrap in (nn.Zoneout, lambda inner: nn.VariationalDropout(inner, 0.2, 0.0, 0.4)):
        cell = wrap(cell)
    assert_agrees(cell.double(), sequence(4, 2, 5), **flags(4, 2))


def test_inputs_may_lie_anywhere_in_memory(triton_kernels):
    x = sequence(1 + 4 * 2 * 8, dtype=torch.float32)[1:].view(4, 2, 8)
    assert_agrees(FunctionCell(torch.tanh, 8), x, sequence(8, 2, dtype=torch.float32).t())


def test_a_later_call_overwrites_nothing_that_is_still_held(triton_kernels):
    """Two layers of one shape share their fixed memory, and their passes interleave."""
    cells = [nn.GRUCell(3, 4, reset_before=True).double() for _ in range(2)]
    batches = [sequence(3, 2, 3), sequence(3, 2, 3), sequence(2, 2, 3)]

    def results(backend):
        layers = [nn.Recurrent(cell, backend) for cell in cells]
        outputs = [layer(x) for x in batches for layer in layers]
        leaves = [*batches, *cells[0].parameters(), *cells[1].parameters()]
        losses = (y.sin().sum() + h.sum() for y, h in outputs)
        return outputs, [torch.autograd.grad(a, leaves, materialize_grads=True) for a in losses]

    torch.testing.assert_close(results("compiled"), results("eager"))


def test_a_workspace_made_in_inference_mode_serves_training(triton_kernels):
    layer, x = nn.Recurrent(nn.RNNCell(3, 4).double(), "compiled"), sequence(3, 2, 3)
    with torch.inference_mode():
        expected = layer(x)
    torch.testing.assert_close(assert_agrees(layer, x), expected)


def error_of(actual, expected):
    pairs = zip(tree_leaves(actual), tree_leaves(expected), strict=True)
    return max(
        float((a.detach().double() - b.detach()).norm() / b.detach().norm()) for a, b in pairs
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "make",
    [lambda *sizes: nn.GRUCell(*sizes, reset_before=True), nn.SLSTMCell, nn.MinGRUCell],
    ids=["gru", "slstm", "min_gru"],
)
def test_autocast_narrows_products_and_keeps_float32_state(kernels, dtype, make):
    if kernels in ("triton", "stepwise") and dtype == torch.bfloat16:
        pytest.skip("Triton's interpreter has no bfloat16")
    layer, x = nn.Recurrent(make(5, 19), "compiled"), torch.randn(4, 2, 5).to(dtype)
    options = {"reset": flags(4, 2)["reset"]}
    exact = observe(nn.Recurrent(layer.cell, "eager"), x.float().requires_grad_(), **options)
    with torch.autocast(x.device.type, dtype):
        assert str(dtype) in str(layer.explain(x))
        mixed = observe(layer, x.requires_grad_(), **options)
        assert torch.get_autocast_dtype(x.device.type) == dtype
    assert {result.dtype for result in tree_leaves(mixed["results"])} == {torch.float32}
    # Each product rounds its operands and its result, and a gradient passes through several.
    assert 1e-5 < error_of(mixed, exact) < 4 * torch.finfo(dtype).eps


def test_each_autocast_dtype_has_its_own_workspace(triton_kernels):
    weight = torch.eye(6)
    layer = nn.Recurrent(FunctionCell(lambda h: (h @ weight).relu()), "compiled")
    x, h = torch.zeros(2, 1, 6), torch.full((1, 6), 2.0**20)
    with torch.no_grad(), torch.autocast(x.device.type, torch.float16):
        layer(x)
    with torch.no_grad(), torch.autocast(x.device.type, torch.bfloat16):
        assert torch.equal(layer(x, h)[1], h)  # In float16 it would overflow.


def test_under_autocast_small_steps_still_add_up(kernels):
    """In 16 bits, 1 + 2**-12 is 1."""
    layer = nn.Recurrent(FunctionCell(torch.relu, 2), "compiled")
    x = torch.full((8, 1, 2), 2.0**-12, dtype=torch.float16)
    with torch.autocast(x.device.type, torch.float16):
        _, h = layer(x, torch.ones(1, 2))
    assert h.tolist() == [[1 + 2**-9] * 2]


def test_a_cell_that_switches_autocast_itself_is_obeyed():
    weight = torch.randn(6, 6)

    def exact_product(h):
        with torch.autocast("cpu", enabled=False):
            return (h @ weight).tanh()

    layer, x = nn.Recurrent(FunctionCell(exact_product)), sequence(4, 2, 6, dtype=torch.float32)
    with torch.autocast("cpu"):
        assert_agrees(layer, x, runs="eager")
        assert "switches autocast" in layer.explain(x).reason


@pytest.mark.parametrize("masked", [False, True])
def test_spans_change_no_result(kernels, monkeypatch, masked):
    for name in ("MIN_SPAN_BYTES", "MIN_SPAN_ROWS"):
        monkeypatch.setattr(spans, name, 2 if kernels == "numba" else 8)
    monkeypatch.setattr(spans, "MIN_SPAN_STEPS", 1)
    cell = nn.Zoneout(nn.VariationalDropout(nn.RNNCell(3, 4), 0.2, 0.3, 0.4)).double()
    options = flags(9, 3) if masked else {}
    if masked:
        options["mask"][:2] = options["mask"][-2:] = False
    with whole_products():
        y, _ = assert_agrees(cell, sequence(9, 3, 3), sequence(3, 4), **options)
    assert "Join" in type(y.grad_fn).__name__
    y.mul_(2)


@pytest.mark.gpu
@pytest.mark.parametrize("config", [cell for cell in CELLS if "conv" not in cell.id])
@pytest.mark.parametrize("ways", ["scan,persistent,stepwise", "stepwise"])
def test_the_catalogue_at_a_cards_sizes(config, ways, monkeypatch):
    """Lengths and batches that the interpreter is too slow for; graphs replay from the second."""
    monkeypatch.setenv("RNNLAB_GPU_WAYS", ways)
    with torch.device("cuda"):
        layer = build(config)
        for steps, batch in [(1, 1), (70, 7), (70, 7), (21, 300), (135, 8)]:
            state = random_state(layer.cell, batch)
            assert_agrees(layer, inputs(config, steps, batch), state, **flags(steps, batch))
        if "cell" not in config:
            cell, x = layer.cell, inputs(config, 4, 3)
            for wrap in wrappers(layer.cell, layer(x)[0].shape[2]):
                cell = wrap(cell).double()
            assert_agrees(cell, x, **flags(4, 3))


@pytest.fixture
def matmul_switches():
    """`monkeypatch` cannot put them back, since they are not attributes."""
    before = torch.backends.cuda.matmul.allow_tf32
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.allow_tf32 = before


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [64, 100, 256, 1024])
@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_only_where_torchs_switch_allows_it(hidden, tf32, matmul_switches):
    with torch.device("cuda"):
        layer = nn.Recurrent(nn.GRUCell(hidden, hidden, reset_before=True), "compiled")
        x = torch.randn(20, 16, hidden)
        for allowed in (not tf32, not tf32, tf32, tf32):  # A graph must not outlast the switch.
            matmul_switches.allow_tf32 = allowed
            actual = layer(x)
        error = error_of(actual, nn.Recurrent(layer.cell.double(), "eager")(x.double()))
    assert (1e-5 < error < 1e-2) if tf32 else (error < 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [32, 256])
def test_a_callers_own_graph_and_streams_can_hold_a_layer(hidden):
    layer = nn.Recurrent(nn.SLSTMCell(8, hidden), "compiled").cuda().requires_grad_(False)
    x, side = torch.randn(10, 4, 8, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        on_side = [layer(x) for _ in range(2)]
    torch.cuda.current_stream().wait_stream(side)
    torch.testing.assert_close(on_side, [layer(x)] * 2)
    gc.collect()  # Destroying an earlier test's graph would end the capture.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = layer(x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, layer(x))


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [32, 256])
def test_training_steps_neither_wait_nor_grow(hidden):
    cell = nn.Zoneout(nn.VariationalDropout(nn.LSTMCell(8, hidden), 0.1, 0.1, 0.1))
    layer = nn.Recurrent(cell, "compiled").cuda()

    def train(shapes):
        for steps, batch in shapes:
            x = torch.randn(steps, batch, 8, device="cuda")
            layer(x, lengths=[steps // 2] * batch)[0].sum().backward()

    train([(127, batch) for batch in range(1, 33)])
    before = torch.cuda.memory_allocated()
    torch.cuda.set_sync_debug_mode("error")
    try:
        train([(5 * batch, batch) for batch in range(1, 33)])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.memory_allocated() <= before
