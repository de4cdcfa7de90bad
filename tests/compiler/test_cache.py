"""Compiled kernels on disk."""

import os
import subprocess
import sys

import pytest
import torch

from rnnlab import nn

LAYER = """
import torch
from rnnlab import nn
torch.manual_seed(0)
layer = nn.Recurrent(nn.RNNCell(3, 21).double(), "compiled")
x = torch.randn({steps}, {batch}, 3, dtype=torch.float64)
with torch.no_grad():
    torch.testing.assert_close(layer(x), nn.Recurrent(layer.cell, "eager")(x))
"""
FUNCTION = """
from rnnlab.kernels.cpu.cache import load_module
source = "import numba; double = numba.njit('int64(int64)', cache=True)(lambda n: 2 * n)"
assert load_module(source).double({steps}) == 2 * {steps}
"""


@pytest.fixture(
    params=[FUNCTION, pytest.param(LAYER, marks=pytest.mark.thorough)], ids=["function", "layer"]
)
def start(request):
    def process(cache, steps=9, batch=2, **variables):
        environment = {**os.environ, "RNNLAB_CACHE_DIR": str(cache), **variables}
        script = request.param.format(steps=steps, batch=batch)
        return subprocess.Popen([sys.executable, "-c", script], env=environment)

    return process


def machine_code(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}


def test_one_cache_serves_every_process_but_no_other_processor(start, tmp_path):
    assert [process.wait() for process in [start(tmp_path) for _ in range(2)]] == [0, 0]
    compiled = machine_code(tmp_path)
    assert compiled

    assert start(tmp_path, steps=20, batch=1).wait() == 0
    assert machine_code(tmp_path) == compiled

    assert start(tmp_path, NUMBA_CPU_NAME="generic").wait() == 0
    assert len(machine_code(tmp_path)) == 2 * len(compiled)

    for path in compiled:  # What a power cut leaves.
        path.write_bytes(b"")
    assert start(tmp_path).wait() == 0


def test_a_cache_that_cannot_be_written_stops_nothing(start, tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "cache").wait() == 0


def test_source_depends_on_neither_length_nor_batch_size():
    layer = nn.Recurrent(nn.LSTMCell(8, 8, layer_norm=True))
    shapes = [(3, 1), (8, 8), (50, 7), (4, 32), (3, 300)]
    assert len({layer.explain(torch.zeros(*shape, 8)).source for shape in shapes}) == 1
