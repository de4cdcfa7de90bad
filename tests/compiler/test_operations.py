"""Functions of a `[batch, 6]` tensor that must fuse, in the ways that users write them."""

import pytest
import torch
from agreement import FunctionCell, assert_agrees, observe, sequence
from torch.nn import functional as F

from rnnlab import nn
from rnnlab.nn.graph.functions import FUNCTIONS

W = torch.linspace(-1, 1, 6, dtype=torch.float64)


def assign(h):
    out = torch.zeros_like(h)
    out[:, :2] = h[:, 4:]
    out[:, 3] += h[:, 0]
    return out


def without_gradient(h):
    with torch.no_grad():
        scale = h.abs() + 1
    return h / scale


ACTIVATIONS = {
    "relu": torch.relu,
    "relu6": F.relu6,
    "leaky_relu": lambda h: F.leaky_relu(h, 0.2),
    "elu": F.elu,
    "selu": F.selu,
    "celu": F.celu,
    "gelu": F.gelu,
    "gelu_tanh": lambda h: F.gelu(h, approximate="tanh"),
    "silu": F.silu,
    "mish": F.mish,
    "softplus": lambda h: F.softplus(h, beta=2),
    "softsign": F.softsign,
    "logsigmoid": F.logsigmoid,
    "hardtanh": F.hardtanh,
    "hardswish": F.hardswish,
    "softshrink": F.softshrink,
    "tanhshrink": F.tanhshrink,
    "glu": lambda h: F.glu(h).repeat(1, 2),
    "prelu": lambda h: F.prelu(h, W),
}

ARITHMETIC = {
    "alpha": lambda h: torch.add(h, h.exp(), alpha=0.3) - torch.sub(h, W, alpha=2),
    "addcmul": lambda h: torch.addcmul(h, h, h.sin(), value=0.5),
    "lerp": lambda h: torch.lerp(h, h.cos(), h.sigmoid()),
    "powers": lambda h: h**2 + h**3 + (h.abs() + 1) ** -1.5 + (h.square() + 1) ** 0.3 + 2**h,
    "roots": lambda h: (h * h + 1).sqrt() + (h * h + 1).rsqrt() + 1 / (h * h + 1),
    "logarithms": lambda h: (h * h + 1).log() + (h * h).log1p() + h.expm1() + h.erf() + h.atan(),
    "logaddexp": lambda h: torch.logaddexp(h, W),
}

SELECTIONS = {
    "clamp": lambda h: h.clamp(-0.2, 0.3) + h.clamp(min=0) + h.clamp(max=W),
    "extrema": lambda h: torch.maximum(h, h.flip(1)) + torch.minimum(h, h) + torch.max(h, W),
    "rounding": lambda h: h * (h.floor() + h.ceil() + h.round() + h.sign()),
    "logic": lambda h: torch.where((h > 0) & ~(h >= 1) | (h < -1), h, 0.1 * h) + (h > 0).to(h),
    "masked_fill": lambda h: h.masked_fill(h <= 0, 0.5),
    "straight_through": lambda h: h + (h.sign() - h).detach(),
    "no_grad": without_gradient,
    "in_place": lambda h: (h * 2).add_(h).mul_(0.3).sigmoid_(),
    "literal": lambda h: h * torch.tensor(0.5) + torch.ones(len(h), 6, dtype=h.dtype),
}

ROW_STATISTICS = {
    "softmax": lambda h: h.softmax(-1) + h.log_softmax(1),
    "logsumexp": lambda h: h - h.logsumexp(1, keepdim=True),
    "moments": lambda h: (h - h.mean(1, keepdim=True)) / h.std(1, keepdim=True) + h.var(1)[:, None],
    "amax": lambda h: h.amax(1, keepdim=True) - h.amin(1, keepdim=True) * h,
    "normalize": lambda h: F.normalize(h, dim=1) + F.normalize(h, p=1, dim=1),
    "layer_norm": lambda h: F.layer_norm(h, [6], W, W),
    "rms_norm": lambda h: F.rms_norm(h, [6], W, eps=1e-5),
    "dot": lambda h: h * (h @ W)[:, None],
}

MOVEMENTS = {
    "roll": lambda h: h.roll(2, 1),
    "pad": lambda h: F.pad(h[:, 1:], (1, 0)),
    "assign": assign,
    "heads": lambda h: F.layer_norm(h.view(-1, 2, 3), [3]).flatten(1),
    "across_heads": lambda h: (h.view(-1, 2, 3).softmax(1) * h.view(-1, 2, 3)).flatten(1),
    "stack_first": lambda h: torch.stack([h, h.exp()]).softmax(0)[0],
    "unbind": lambda h: torch.cat(h.unflatten(1, (3, 2)).unbind(1)[::-1], dim=1),
    "product_of_heads": lambda h: (h.reshape(-1, 3) @ torch.outer(W[:3], W[3:])).reshape(-1, 6),
    "outer": lambda h: (h[:, :2, None] * h[:, None, 2:5]).flatten(1),
}

HEADS = torch.linspace(-1, 1, 18, dtype=torch.float64).view(2, 3, 3)
SQUARE = torch.outer(W, W.cos())

PRODUCTS = {
    "einsum": lambda h: torch.einsum("bhi,hij->bhj", h.view(-1, 2, 3), HEADS).flatten(1),
    "weight_first": lambda h: (SQUARE @ h.T).T,
    "cumsum": lambda h: h.softmax(1).cumsum(1),
    "attention": lambda h: (h[:, None, :2].softmax(2) @ h.view(-1, 2, 3))[:, 0].repeat(1, 2),
}

GROUPS = {
    "products": PRODUCTS,
    "activations": ACTIVATIONS,
    "arithmetic": ARITHMETIC,
    "selections": SELECTIONS,
    "row_statistics": ROW_STATISTICS,
    "movements": MOVEMENTS,
}


class Each(nn.Cell):
    """Applies every function to the same input, so that a group costs one compilation."""

    def __init__(self, functions):
        super().__init__()
        self.functions = functions

    def initial_state(self, batch_size):
        return torch.zeros(batch_size, 6)

    def forward(self, x, h):
        outputs = {name: function(x + h) for name, function in self.functions.items()}
        return outputs, torch.tanh(sum(outputs.values()))


@pytest.mark.parametrize("group", GROUPS)
def test_operations_fuse_and_agree(group, kernels, monkeypatch):
    for name in ("W", "HEADS", "SQUARE"):
        monkeypatch.setitem(globals(), name, globals()[name].to(torch.get_default_device()))
    x = sequence(3, 4, 6)
    with torch.no_grad():  # Kinks and ties, where each derivative has a convention of its own.
        x[0, 0] = torch.tensor([0.0, 1.0, -1.0, 0.3, 1.0, -0.2], dtype=torch.float64)
        x[0, 1] = torch.tensor([6.0, 3.0, -3.0, 0.5, 6.0, 25.0])
    functions = {k: f for k, f in GROUPS[group].items() if x.is_cpu or f is not F.hardswish}
    assert_agrees(Each(functions), x, runs="compiled")


def test_hardsigmoid_and_hardswish(kernels):
    """PyTorch rounds 1/6 to float32 in the first's derivative, and on a GPU in both functions. So
    the reference is the formula."""
    x = sequence(3, 4, 6)
    formula = nn.Recurrent(FunctionCell(lambda h: (1 + h) * (h + 3).clamp(0, 6) / 6), "eager")
    fused = nn.Recurrent(FunctionCell(lambda h: F.hardsigmoid(h) + F.hardswish(h)), "compiled")
    torch.testing.assert_close(observe(fused, x), observe(formula, x), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_of_the_equations_fuses(name):
    text = {
        "clamp": "clamp(s, -1, max=1)",
        "concat": "concat(split_second, split_first)",
        "max": "max(s, x) + max(0, s)",
        "min": "min(s, x) + min(s, 0)",
        "split": "concat(split_first, split_second)",
        "where": "where(s > 0, s, 0.5)",
    }.get(name, f"{name}(s)")
    nodes = {"s": "x + h", "y": f"s + {text}"}
    if "split_" in text:
        nodes["split_first, split_second"] = "split(s, [2, 4])"
    cell = nn.GraphCell({"h": 6}, nodes=nodes, next={"h": "y"}, outputs="y")
    assert nn.Recurrent(cell).explain(sequence(3, 2, 6)).backend == "compiled"


UNFUSABLE = {
    "sort": (lambda h: h.sort(1).values, "sort has no kernel"),
    "cumprod": (lambda h: h.cumprod(1).tanh(), "cumprod"),
    "batch_mean": (lambda h: h - h.mean(0), "mixes the rows"),
    "batch_softmax": (lambda h: h.softmax(0), "mixes the rows"),
    "batch_roll": (lambda h: h.roll(1, 0), "between the rows"),
    "gram": (lambda h: (h @ h.t() @ h).tanh(), "right operand"),
    "convolution": (lambda h: F.conv1d(h[:, None], W[None, None, :3], padding=1)[:, 0], "conv"),
    "floor_division": (lambda h: h - torch.div(h, 2, rounding_mode="floor"), "rounding_mode"),
    "lower_precision": (lambda h: h.float().tanh().double(), "float32"),
    "sampling": (lambda h: h.tanh() * torch.bernoulli(h.sigmoid()), "depends on the state"),
}


@pytest.mark.parametrize("name", UNFUSABLE)
@pytest.mark.parametrize("batch", [6, 4])
def test_other_operations_loop_in_pytorch_and_are_named(name, batch):
    function, cause = UNFUSABLE[name]
    layer, x = nn.Recurrent(FunctionCell(function)), sequence(6, batch, 6)
    with_product = nn.MultiRNNCell([torch.nn.Linear(6, 6).double(), layer.cell])
    for each, runs in (layer, "eager"), (nn.Recurrent(with_product), "hoisted"):
        assert_agrees(each, x, runs=runs)
        assert cause in each.explain(x).reason
    layer.backend = "compiled"
    with pytest.raises(nn.CompileError, match=f"Cannot fuse FunctionCell: .*{cause}.*eager"):
        layer(x)


def test_the_line_or_node_at_fault_is_named():
    function = UNFUSABLE["sort"][0]
    reason = nn.Recurrent(FunctionCell(function)).explain(sequence(3, 2, 6)).reason
    assert f"test_operations.py:{function.__code__.co_firstlineno}" in reason

    layers = {"mix": torch.nn.Softmax(dim=0)}
    cell = nn.GraphCell({"h": 6}, layers, {"y": "mix(x + h)"}, next={"h": "y"}, outputs="y")
    assert "(node 'y')" in nn.Recurrent(cell).explain(sequence(3, 2, 6)).reason


@pytest.mark.parametrize("batch", [1, 2, 7, 9])
def test_a_weight_that_pytorch_repeats_for_each_row_is_not_taken_for_heads(batch):
    cell = FunctionCell(
        lambda h: (HEADS[0] @ h.view(-1, 3, 2)).mT.matmul(HEADS[1]).flatten(1).tanh()
    )
    assert_agrees(nn.Recurrent(cell), sequence(3, batch, 6))
