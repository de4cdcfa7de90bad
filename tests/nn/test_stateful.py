"""`Stateful` against loops that pass and detach the state by hand."""

import copy
import gc
import pickle
import random

import pytest
import torch
from agreement import sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from rnnlab import nn, optim


def nested(backend="eager", dropout=0.0):
    cell = nn.MultiRNNCell([nn.LSTMCell(5, 19), torch.nn.Dropout(dropout), nn.GRUCell(19, 19)])
    inner = nn.Graph(
        "x", {"rnn": nn.Recurrent(nn.GRUCell(19, 19), backend)}, {"y": "x + rnn(x)"}, "y"
    )
    layers = [torch.nn.Linear(5, 5), nn.Recurrent(cell, backend), torch.nn.Dropout(dropout), inner]
    return nn.Sequential(layers).double()


def small():
    return nn.Recurrent(nn.GRUCell(5, 4).double(), "eager")


def gradients(loss, model, *inputs):
    return torch.autograd.grad(loss, [*inputs, *model.parameters()], materialize_grads=True)


def truncated(model, x, rho):
    """The outputs of the last `rho` steps, from a constant state."""
    with torch.no_grad():
        state = model(x[:-rho])[1] if len(x) > rho else None
    return model(x[-rho:], state)[0]


@pytest.mark.parametrize("seed", range(12))
def test_gradients_reach_exactly_the_last_rho_steps(seed):
    """Steps and chunks of any lengths, with a backward pass after every call."""
    draw = random.Random(seed)
    model, rho = nested("auto" if seed < 2 else "eager"), draw.randint(1, 7)
    stream, x, outputs, now = nn.Stateful(model, rho), sequence(30, 2, 5), [], 0
    while now < 20:
        length = draw.choice([1, 1, 2, 3, 8])
        outputs.append(stream.step(x[now])[None] if length == 1 else stream(x[now : now + length]))
        now += length
        y, expected = torch.cat(outputs)[-rho:], truncated(model, x[:now], rho)
        seed_of_loss = torch.randn_like(y) * (torch.rand(len(y), 1, 1) < 0.7)
        assert_close(y, expected)
        if draw.random() < 0.6:
            actual = gradients((y * seed_of_loss).sum(), model, x)
            assert_close(actual, gradients((expected * seed_of_loss).sum(), model, x))


def test_a_chunk_that_is_run_again_draws_the_same_masks():
    model, x = nested(dropout=0.4), sequence(8, 2, 5)
    model.layers[1].cell = nn.VariationalDropout(model.layers[1].cell, input=0.4)
    results = []
    for rho in (8, 3):  # The first is cut after the fact, the second as it runs.
        torch.manual_seed(0)
        stream = nn.Stateful(model, rho)
        y = stream(x)
        stream.rho = 3
        results.append((y, gradients(y[-3:].sum(), model, x), torch.rand(1)))
    assert_close(*results)
    assert not results[0][1][0][:5].any()


@pytest.mark.parametrize("chunk", [1, 3, 6])
def test_an_older_output_is_an_error(chunk):
    stream = nn.Stateful(small(), rho=4)
    y = torch.cat([stream(part) for part in sequence(6, 2, 5).split(chunk)])
    with pytest.raises(RuntimeError, match="more than `rho` steps old"):
        y[1].sum().backward(retain_graph=True)
    y[2].sum().backward()


@pytest.mark.parametrize("update", ["torch", "fused", "rnnlab", "data"])
def test_after_an_update_the_state_carries_on_and_the_gradient_does_not(update):
    embed, model, tokens = torch.nn.Embedding(7, 5).double(), small(), torch.randint(7, (6, 2))
    stream, weights = nn.Stateful(model), list(model.parameters())
    first = stream(embed(tokens[:3]))
    first.sum().backward()
    state = stream.get_state().detach()
    {
        "torch": lambda: torch.optim.SGD(weights, 0.1).step(),
        "fused": lambda: torch.optim.Adam(weights, 0.1, fused=True).step(),
        "rnnlab": lambda: optim.AdamW(weights, 0.1).step(),
        "data": lambda: [weight.data.sub_(0.1 * weight.grad) for weight in weights],
    }[update]()
    second, expected = stream(embed(tokens[3:])), model(embed(tokens[3:]), state)[0]
    assert_close(second, expected)
    assert_close(gradients(second.sum(), model), gradients(expected.sum(), model))
    with pytest.raises(RuntimeError, match="weights have changed"):
        first.sum().backward()


def test_gradients_accumulate_over_chunks_whose_inputs_have_been_freed():
    embed, model, tokens = torch.nn.Embedding(7, 5).double(), small(), torch.randint(7, (12, 2))
    stream, state, expected = nn.Stateful(model, rho=3), None, 0
    for chunk in tokens.split(3):
        stream(embed(chunk)).sum().backward()
        y, state = model(embed(chunk), state)
        expected, state = expected + gradients(y.sum(), embed)[0], state.detach()
    assert_close(embed.weight.grad, expected)


def test_hooks_run_once_and_other_tensors_get_their_gradient():
    model, context, x = small(), sequence(5), sequence(4, 2, 5)
    model.cell.weight_hh.register_hook(lambda grad: 2 * grad)
    model = nn.Sequential([torch.nn.Identity(), model])
    model.layers[0].forward = lambda x: x + context
    stream = nn.Stateful(model)
    y = torch.stack([stream.step(step) for step in x])
    assert_close(gradients(y.sum(), model, context), gradients(model(x)[0].sum(), model, context))


@pytest.mark.parametrize("training", [True, False])
def test_what_a_stream_holds_does_not_grow(training):
    stream, x, counts = nn.Stateful(small(), rho=5).train(training), sequence(2, 5), []
    for _ in range(2):
        for _ in range(200):
            y = stream.step(x)
        pending, nodes = [y.grad_fn], set()
        while pending:
            if (node := pending.pop()) is not None and node not in nodes:
                nodes.add(node)
                pending += [source for source, _ in node.next_functions]
        assert len(nodes) <= (25 if training else 0)
        counts.append(sum(type(item) is torch.Tensor for item in gc.get_objects()))
    assert counts[1] <= counts[0] + 30


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("rows", [[1], torch.tensor([False, True, False])])
def test_forgetting_some_rows(training, rows):
    model, x = nested(), sequence(6, 3, 5)
    stream = nn.Stateful(model).train(training)
    stream(x[:3])
    stream.forget(rows)
    assert all(not leaf[1].any() and leaf[0].any() for leaf in tree_leaves(stream.get_state()))
    y = torch.stack([stream.step(step) for step in x[3:]])
    assert_close(y[:, 1], model(x[3:])[0][:, 1])
    assert_close(y[:, ::2], model(x)[0][3:, ::2])


def test_steps_carry_on_whatever_chunks_remember():
    model, x = small(), sequence(4, 2, 5)
    stream = nn.Stateful(model, remember="neither")
    assert_close(torch.stack([stream.step(step) for step in x]), model(x)[0])
    assert_close(stream(x), model(x)[0])


def test_getting_and_setting_states_and_their_gradients():
    model, x = small(), sequence(5, 2, 5)
    stream = nn.Stateful(model)
    y = torch.stack([stream.step(step) for step in x])
    middle = model(x[:2])[1]
    assert_close(stream.get_state(2), middle)
    y[-1].sum().backward()
    assert_close(
        stream.get_state_grad(2), torch.autograd.grad(model(x[2:], middle)[1].sum(), middle)[0]
    )

    stream.set_state(other := sequence(2, 4), step=2)
    assert stream.steps == 2
    y = stream(x[2:])
    assert_close(
        gradients(y.sum(), model, other), gradients(model(x[2:], other)[0].sum(), model, other)
    )
    with pytest.raises(ValueError, match="No call in the window starts after 3 steps"):
        stream.get_state(3)


def test_state_follows_to_and_survives_copying():
    stream, x = nn.Stateful(small().float(), rho=3), torch.randn(4, 2, 5)
    stream(x)
    before = stream.get_state().detach()
    stream.double()
    assert_close(stream.get_state(), before.double())
    stream(x.double())
    copies = copy.deepcopy(stream), pickle.loads(pickle.dumps(stream))
    assert_close([each(x.double()) for each in copies], [stream(x.double())] * 2)
    assert set(stream.state_dict()) == {f"module.{key}" for key in stream.module.state_dict()}


@pytest.mark.parametrize("training", [True, False])
def test_a_changed_batch_size_is_an_error_that_loses_nothing(training):
    stream, x = nn.Stateful(nn.GRUCell(5, 19)).train(training), torch.randn(3, 3, 5)
    stream.step(x[0]), stream.step(x[1])
    with pytest.raises(ValueError, match=r"state of 3 rows, but the input has 2\. Call forget"):
        stream.step(x[2, :2])
    assert_close(stream.step(x[2]), nn.Recurrent(stream.module.cell, "eager")(x)[0][2])
    stream.forget()
    assert stream.step(x[0, :2]).shape == (2, 19)


def test_single_steps_follow_the_layer_and_leave_earlier_results_alone():
    stream, x = nn.Stateful(nn.LSTMCell(5, 19)).eval(), torch.randn(8, 1, 5)
    cell, outputs, expected, calls = stream.module.cell, [], [], []
    changes = {
        3: lambda: cell.weight_hh.data.mul_(2),
        4: lambda: setattr(cell.weight_ih, "data", torch.randn(5, 76).t()),
        5: lambda: setattr(cell.weight_hh, "data", cell.weight_hh.data.view(19, 76).t()),
        6: lambda: stream.module.register_forward_hook(lambda *_: calls.append(1)),
    }
    state = cell.initial_state(1)
    for t, step in enumerate(x):
        changes.get(t, lambda: None)()
        outputs.append(stream.step(step))
        y, state = cell(step, state)
        expected.append(y)
    assert_close((outputs, stream.get_state()), (expected, tree_map(torch.detach, state)))
    assert len(calls) == 2


def test_steps_share_a_variational_mask_and_chunks_do_not():
    stream = nn.Stateful(nn.VariationalDropout(nn.GRUCell(5, 40), output=0.5))
    stream.module.backend, x = "eager", torch.randn(3, 2, 5)
    steps = [stream.step(step) == 0 for step in x]
    assert torch.equal(steps[0], steps[2])
    assert not torch.equal(stream(x) == 0, stream(x) == 0)


def test_batch_first_and_sparse_inputs():
    table, rnn = nn.IndexLinear(9, 5).double(), small()
    stream, keys = nn.Stateful(nn.Sequential([table, rnn])), torch.randint(9, (4, 2, 3))
    rows = [nn.SparseRows.from_lists(part, dtype=torch.float64) for part in (keys, *keys)]
    assert_close(torch.stack([stream.step(step) for step in rows[1:]]), rnn(table(rows[0]))[0])

    rnn.batch_first, x = True, sequence(2, 4, 5)
    stream = nn.Stateful(rnn, rho=2)
    assert_close(torch.cat([stream.step(x[:, 0])[:, None], stream(x[:, 1:])], 1), rnn(x)[0])


def test_a_model_that_reads_ahead_is_refused():
    with pytest.raises(ValueError, match="Bidirectional reads later steps"):
        nn.Stateful(nn.Bidirectional(small(), small()))


@pytest.mark.parametrize("rho", [1, 3, 20])
def test_a_stream_fed_its_own_outputs_and_states(rho):
    """The way back holds a weight that the model uses too, and a tensor from outside."""
    model, context, start = small(), sequence(2, 5), sequence(2, 5)

    def fed_back(y, h):
        return y.tanh() @ model.cell.weight_ih[:4] + context, 0.9 * h

    stream, x = nn.Stateful(model, rho), start
    for _ in range(9):
        y = stream.step(x)
        x, h = fed_back(y, stream.get_state())
        stream.set_state(h)

    x, h = start, None
    for t in range(9):
        expected, h = model(x[None], h)
        expected, h = (expected[0], h) if t >= 9 - rho else (expected[0].detach(), h.detach())
        x, h = fed_back(expected, h)
    assert_close(*(gradients(out.sum(), model, context, start) for out in (y, expected)))


def test_feedback_keeps_no_old_call_alive():
    stream, y = nn.Stateful(nn.Recurrent(nn.GRUCell(3, 3), "eager"), rho=4), torch.ones(2, 3)
    gc.collect()
    for _ in range(100):
        y = stream.step(y.sin())
        stream.set_state(stream.get_state().clamp(-0.5, 0.5))
    assert sum(type(item).__name__ == "Chunk" for item in gc.get_objects()) <= 16


def test_a_state_set_from_before_an_update_carries_no_gradient():
    model, x = small(), sequence(3, 2, 5)
    stream, optimizer = nn.Stateful(model, rho=4), torch.optim.SGD(model.parameters(), 0.1)
    stream(x).sum().backward()
    optimizer.step()
    stream.set_state(state := stream.get_state().clamp(-0.1, 0.1))
    expected = gradients(model(x, state.detach())[0].sum(), model)
    assert_close(gradients(stream(x).sum(), model), expected)


def test_a_chunk_runs_again_with_the_buffers_and_modes_that_it_had():
    table = nn.IndexLinear(4, 5, normalize=True, std=1).double()
    model = nn.Sequential([table, torch.nn.Dropout(0.3), small()])
    keys, values = torch.randint(4, (8, 2, 3)), torch.rand(8, 2, 3).double().cumsum(0)
    first, second = (
        nn.SparseRows.from_lists(*part) for part in zip(keys.split(4), values.split(4), strict=True)
    )
    twin = copy.deepcopy(model)

    torch.manual_seed(0)
    stream = nn.Stateful(model, rho=6)
    y = torch.cat([stream(first), stream(second)])
    actual = gradients(y[2:].sum(), stream.eval())
    torch.manual_seed(0)
    inputs = torch.cat([twin.layers[1](twin.layers[0](rows)) for rows in (first, second)])
    assert_close(actual, gradients(truncated(twin.layers[2], inputs, 6).sum(), twin))
    assert_close(table.running_max, twin.layers[0].running_max)
    assert not model.training


def test_forgetting_before_the_first_step_and_training_after_inference():
    stream, x = nn.Stateful(small()), sequence(2, 2, 5)
    stream.forget([0])
    with torch.inference_mode():
        stream.step(x[0])
    assert_close(stream.step(x[1]), stream.module(x)[0][1])
