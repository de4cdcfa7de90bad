"""What leaves the loop, and that moving it changes nothing."""

import pytest
import torch
from agreement import FunctionCell, assert_agrees, flags, random_state, sequence
from torch.nn import Dropout, Linear
from torch.nn import functional as F

from rnnlab import nn


class Steps(nn.Cell):
    """A cell from a function of `(self, x, state)` and the widths of its states."""

    def __init__(self, step, *widths, **modules):
        super().__init__()
        self.step, self.widths, self.parts = step, widths, torch.nn.ModuleDict(modules)
        self.double()

    def initial_state(self, batch_size):
        return tuple(torch.zeros(batch_size, w, dtype=torch.float64) for w in self.widths)

    def forward(self, x, state):
        return self.step(self.parts, x, *state)


def stages(cell, x):
    return nn.Recurrent(cell).explain(x).stages


def test_joined_products_split_and_merge():
    cell = nn.GraphCell(
        state={"h": 4},
        layers={"a": Linear(7, 4), "b": Linear(7, 4)},
        nodes={"y": "sigmoid(a(concat(x, h))) * tanh(b(concat(x, h)))"},
        next={"h": "y"},
        outputs="y",
    )
    before, loop = stages(cell, torch.randn(5, 2, 3))
    assert before.startswith("all steps at once: product 3 -> 8")
    assert loop.count("product") == 1 and "product 4 -> 8" in loop


def test_a_stack_runs_layer_by_layer():
    stack = nn.MultiRNNCell([nn.GRUCell(3, 4), nn.RNNCell(4, 5), Linear(5, 2)])
    kinds = [line.split(",")[0].split(":")[0] for line in stages(stack, torch.randn(5, 2, 3))]
    hoisted = "all steps at once"
    assert kinds == [hoisted, "loop", hoisted, "loop", hoisted]


AXIS_SENSITIVE = {
    "softmax": lambda x: x.softmax(0),
    "mean": lambda x: x - x.mean(0),
    "transpose": lambda x: x.t(),
    "cumsum": lambda x: x.cumsum(0),
    "batch_norm": lambda x: F.batch_norm(x, None, None, training=True),
    "total": lambda x: x * x.sum(),
    "gram": lambda x: x @ x,
}


@pytest.mark.parametrize("name", AXIS_SENSITIVE)
def test_hoisting_keeps_the_meaning_of_axes(name):
    def step(parts, x, h):
        h = torch.tanh(AXIS_SENSITIVE[name](x) + h)
        return AXIS_SENSITIVE[name](h), (h,)

    assert_agrees(Steps(step, 4), sequence(4, 4, 4), runs="compiled")


def test_states_on_no_cycle():
    def step(parts, x, previous, older, context, constant):
        return parts["mix"](previous + 2 * older + context + constant), (
            x,
            previous,
            context,
            parts["mix"].bias.expand_as(x),
        )

    cell = Steps(step, 3, 3, 3, 3, mix=Linear(3, 3))
    for steps in (1, 4):
        assert_agrees(cell, sequence(steps, 2, 3), random_state(cell, 2), runs="compiled")


def test_a_part_that_cannot_fuse_leaves_the_others_fused():
    stack = nn.MultiRNNCell([nn.GRUCell(3, 6), FunctionCell(lambda h: h.sort().values)]).double()
    x = sequence(4, 2, 3)
    assert_agrees(nn.Recurrent(stack), x, runs="hoisted", **flags(4, 2))
    loops = [line for line in stages(stack, x) if line.startswith("loop")]
    assert "one kernel" in loops[0] and "in PyTorch" in loops[1]


def test_random_draws_keep_their_order():
    def step(parts, x, h):
        torch.rand(len(x))  # Unused, yet it moves the generator.
        candidate = torch.tanh(parts["drop"](x) + parts["drop"](h) + 0.1 * torch.randn_like(h))
        h = torch.where(torch.rand_like(h) < 0.3, h, candidate)  # Zoneout.
        return h, (h,)

    assert_agrees(Steps(step, 5, drop=Dropout(0.4)), sequence(6, 3, 5), runs="compiled")


def test_tokens_as_input_and_several_inputs_and_outputs():
    def step(parts, x, h):
        h = torch.tanh(parts["embed"](x["token"]) * x["gain"][:, None] + parts["mix"](h))
        return {"h": h, "positive": h > 0, "token": x["token"], "bias": parts["mix"].bias}, (h,)

    cell = Steps(step, 4, embed=torch.nn.Embedding(9, 4), mix=Linear(4, 4))
    x = {"token": torch.randint(9, (5, 3)), "gain": sequence(5, 3)}
    y, _ = assert_agrees(cell, x, runs="compiled")
    assert y["token"].data_ptr() != x["token"].data_ptr()


def test_a_learned_initial_state_gets_its_gradient_from_resets():
    class Learned(nn.RNNCell):
        def __init__(self):
            super().__init__(3, 4)
            self.start = torch.nn.Parameter(torch.randn(4))

        def initial_state(self, batch_size):
            return self.start.expand(batch_size, -1)

    assert_agrees(Learned().double(), sequence(6, 4, 3), **flags(6, 4))


def test_pytorch_cells_inside_a_cell_fuse():
    def step(parts, x, h, c, g):
        h, c = parts["lstm"](x, (h, c))
        g = parts["gru"](h, g)
        return g, (h, c, g)

    cell = Steps(step, 4, 4, 5, lstm=torch.nn.LSTMCell(3, 4), gru=torch.nn.GRUCell(4, 5))
    assert_agrees(cell, sequence(4, 2, 3), runs="compiled")


@pytest.mark.parametrize("batch", [1, 2, 6, 7, 9])
def test_code_that_reads_the_batch_size_stays_right(batch):
    layer = nn.Recurrent(FunctionCell(lambda h: h.tanh() / len(h) if len(h) > 2 else h.sin()))
    for size in (7, batch):
        assert_agrees(layer, sequence(4, size, 6), runs="compiled")


def test_strided_inputs_and_gradients():
    cell, x = nn.GRUCell(5, 19).double(), sequence(3, 4, 10)
    results = []
    for backend in ("compiled", "eager"):
        y, _ = nn.Recurrent(cell, backend)(x.transpose(0, 1)[..., ::2])
        y.mul_(2)  # The output is the caller's to change.
        results.append(torch.autograd.grad(y.transpose(0, 1)[1].sum(), [x, *cell.parameters()]))
    torch.testing.assert_close(*results)


def test_threads_share_out_the_rows(threads):
    layer = nn.Recurrent(nn.GRUCell(5, 19).double(), "compiled")
    x, results = sequence(30, 101, 5), []
    for count in (1, 3):
        threads(count)
        y, _ = layer(x)
        results.append([y, *torch.autograd.grad(y.square().sum(), [x])])
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=1e-14)


def test_complex_values_keep_their_gradients():
    def step(parts, x, h):
        weight = torch.complex(parts["a"].weight, parts["b"].weight)
        mixed = (torch.complex(x, x.flip(1)) @ weight).real
        h = torch.tanh(mixed + h * torch.complex(parts["a"].bias, parts["b"].bias).exp().real)
        return h, (h,)

    assert_agrees(
        Steps(step, 3, a=Linear(3, 3), b=Linear(3, 3)), sequence(4, 2, 3), runs="compiled"
    )


LAYOUT_SENSITIVE = {
    "attention": lambda h: F.scaled_dot_product_attention(
        *[h.view(-1, 1, 2, 3).transpose(2, 3).contiguous()] * 3
    ).flatten(1),
    "group_norm": lambda h: F.group_norm(h.t().contiguous().t(), 2),
    "complex": lambda h: torch.view_as_complex(h.view(-1, 2, 3).mT.contiguous()).abs().repeat(1, 2),
    "dropout": lambda h: F.dropout(h.tanh(), 0.3),
}


@pytest.mark.parametrize("name", LAYOUT_SENSITIVE)
def test_operations_get_the_layout_that_they_need(name):
    assert_agrees(nn.Recurrent(FunctionCell(LAYOUT_SENSITIVE[name])), sequence(4, 6, 3).mT)


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_a_weight_as_long_as_the_batch_is_still_shared(batch):
    weight = torch.randn(2, 3).double()
    cell = FunctionCell(lambda h: (h.view(-1, 2, 3) * weight).flatten(1).tanh())
    assert_agrees(cell, sequence(4, batch, 6), **flags(4, batch))
