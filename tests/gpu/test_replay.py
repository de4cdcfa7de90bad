"""The bounds on what is captured, with a recording in place of a CUDA graph."""

import gc
import weakref

import pytest
import torch

pytest.importorskip("triton")

from rnnlab import nn
from rnnlab.compiler.gpu.workspace import capacity_for
from rnnlab.kernels.triton import replay


def test_any_lengths_need_seven_graphs():
    class Recording(replay.Lane):
        def capture(self, launch):
            before = len(steps)
            launch()
            captured.append(len(steps) - before)
            del steps[before:]  # A capture runs nothing.
            return launch

    steps, captured = [], []
    repeat = replay.Repeater(Recording(torch.device("cpu")), lambda: steps.append(None))
    for length in [*range(300), 5000]:
        steps.clear()
        repeat(length)
        assert len(steps) == length
    assert captured == [1, 2, 4, 8, 16, 32, 64]


def test_batch_sizes_share_few_workspaces():
    capacities = {batch: capacity_for(batch) for batch in range(1, 4097)}
    assert all(batch <= rows <= 1.5 * batch for batch, rows in capacities.items())
    assert len(set(capacities.values())) == 24 and sum(set(capacities.values())) <= 3.5 * 4096


def test_a_workspace_outlasts_annealing_and_ends_with_its_layer(triton_kernels, monkeypatch):
    monkeypatch.setenv("RNNLAB_GPU_WAYS", "stepwise")
    monkeypatch.setattr(replay, "_lanes", {})
    layer, x = nn.Recurrent(nn.LSTMCell(3, 4), "compiled"), torch.randn(2, 1, 3)
    for layer.cell.forget_bias in (0.3, 0.4, 0.5):
        torch.testing.assert_close(layer(x), nn.Recurrent(layer.cell, "eager")(x))
    (lane,) = replay._lanes.values()
    held = list(map(weakref.ref, lane._shared.values()))
    assert len(held) == 2  # One workspace, and its copy of the weight.
    del layer
    gc.collect()
    assert [reference() for reference in held] == [None, None]
