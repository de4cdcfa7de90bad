"""Single steps of a whole `Sequential`, against one call on the whole sequence."""

import pytest
import torch
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.nn.inspection import plain_loops


class Counting(torch.nn.Module):
    """Adds the number of the step, which it keeps in a tensor."""

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        numbers = self.count + torch.arange(len(x))
        self.count += len(x)
        return x + numbers[:, None, None]


def model(*middle):
    lower, upper = nn.Recurrent(nn.GRUCell(3, 5)), nn.Recurrent(nn.LSTMCell(5, 4))
    head = nn.VecsToVecs(torch.nn.Linear(4, 2))
    return nn.Sequential([torch.nn.Embedding(9, 3), lower, *middle, upper, head]).double().eval()


def whole(layers, x, state=None):
    with plain_loops(layers), torch.no_grad():
        return layers(x, state)


def test_steps_reach_the_kernels_and_the_state_of_the_whole_sequence():
    layers, x = model(), torch.randint(9, (6, 2))
    stream = nn.Stateful(layers)
    y = torch.stack([stream.step(token) for token in x])
    assert all(held._stepper for held in stream._stream.stepper._held.values())
    assert_close((y, stream.get_state()), whole(layers, x))
    assert not y.requires_grad


def test_later_steps_change_no_state_that_was_given_or_taken():
    layers, x = model(), torch.randint(9, (12, 2))
    stream, taken = nn.Stateful(layers), []
    stream.set_state(given := whole(layers, x[:2])[1])
    for part in x[2:].split(5):
        for token in part:
            stream.step(token)
        taken.append(stream.get_state())
    assert_close([given, *taken], [whole(layers, x[:steps])[1] for steps in (2, 7, 12)])


def test_a_state_taken_after_inference_mode_is_an_ordinary_tensor():
    stream, x = nn.Stateful(nn.GRUCell(3, 5)).eval(), torch.randn(6, 2, 3)
    for t, step in enumerate(x):
        with torch.inference_mode(t < 3):
            stream.step(step)
    assert not stream.get_state().is_inference()


def test_every_layer_is_called_once_a_step():
    layers, x = model(counter := Counting()), torch.randint(9, (6, 2))
    stream = nn.Stateful(layers)
    y = torch.stack([stream.step(token) for token in x])
    counter.count.zero_()
    assert_close(y, whole(layers, x)[0])


def test_a_step_that_fails_leaves_the_state_as_it_was():
    class Finite(torch.nn.Module):
        def forward(self, x):
            if x.isnan().any():
                raise ValueError("not finite")
            return x

    layers = nn.Sequential([nn.Recurrent(nn.GRUCell(3, 5)), Finite()]).double().eval()
    stream, x = nn.Stateful(layers), torch.randn(6, 2, 3, dtype=torch.float64)
    y = [stream.step(step) for step in x[:4]]
    with pytest.raises(ValueError, match="not finite"):
        stream.step(x[0] * torch.nan)
    assert_close(torch.stack(y + [stream.step(step) for step in x[4:]]), whole(layers, x)[0])


@pytest.mark.parametrize("change", ["layer", "hook"])
def test_a_change_between_steps(change):
    layers, x = model(torch.nn.Identity()), torch.randint(9, (8, 2))
    stream, (_, state) = nn.Stateful(layers), whole(layers, x[:4])
    for token in x[:4]:
        stream.step(token)
    if change == "layer":
        layers.layers["2"] = torch.nn.Tanh()
    else:
        layers.layers["1"].cell.register_forward_hook(lambda *seen: (-seen[2][0], seen[2][1]))
    assert_close(
        torch.stack([stream.step(token) for token in x[4:]]), whole(layers, x[4:], state)[0]
    )
