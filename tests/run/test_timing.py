import copy
import itertools

import torch
from torch.nn import BatchNorm1d, Dropout, Linear, ReLU
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.run import timing
from rnnlab.tasks import Inputs


def test_each_call_outside_the_cells_is_timed(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", itertools.count().__next__)  # a tick a reading
    shared = Linear(4, 4)
    rnn = nn.Recurrent(nn.MultiRNNCell([shared, nn.GRUCell(4, 4)]), "eager")
    layers = {"drop": Dropout(), "f": shared, "relu": ReLU(inplace=True), "rnn": rnn, "g": shared}
    assert timing.time_layers(nn.Sequential(layers), Inputs((torch.ones(5, 2, 4),)), rounds=3) == [
        timing.LayerTime("model", None, 1, 1, 1),
        timing.LayerTime("model.layers.drop", None, 1, 1, None),
        timing.LayerTime("model.layers.f", None, 2, 2, 2),
        timing.LayerTime("model.layers.relu", None, 1, 1, 1),
        timing.LayerTime("model.layers.rnn", "eager", 1, 1, 1),
    ]


def test_timing_runs_generated_code_and_changes_nothing():
    cell = nn.GraphCell({"h": 4}, nodes={"s": "tanh(x + h)"}, next={"h": "s"}, outputs="s")
    rnn = nn.Recurrent(cell, "compiled")  # which raises rather than fall back
    model, x = nn.Sequential([rnn, nn.VecsToVecs(BatchNorm1d(4)), Dropout()]), torch.randn(6, 2, 4)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    times = timing.time_layers(model, Inputs((x,)), rounds=1)
    assert [layer.backend for layer in times if layer.backend] == ["compiled"]
    assert_close((model.state_dict(), torch.get_rng_state()), before)
    assert all(weight.grad is None for weight in model.parameters())
