"""Large scratch memory is used again, but never while something still holds it."""

import sys
from collections import deque

import pytest
import torch
from agreement import sequence
from torch.testing import assert_close

from rnnlab import nn
from rnnlab.kernels import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
LIKE = torch.empty(0)


@pytest.fixture(autouse=True)
def every_block_is_large(monkeypatch):
    monkeypatch.setattr(memory, "REUSED_BYTES", 1)
    monkeypatch.setattr(memory, "_spare_blocks", deque())


def test_a_block_returns_once_its_last_view_has_gone():
    view = memory.scratch(5000, LIKE)[:10]
    address, other = view.data_ptr(), memory.scratch(5000, LIKE)
    assert other.data_ptr() != address
    del view
    assert memory.scratch(4000, LIKE).data_ptr() == address


def test_growing_requests_leave_no_more_blocks_than_were_used_together():
    for count in range(1000, 50_000, 1000):
        together = memory.scratch(count, LIKE), memory.scratch(3 * count, LIKE)
        del together
        assert len(memory._spare_blocks) == 2


def test_evaluation_mode_lets_the_spare_blocks_go():
    memory.scratch(5000, LIKE)
    assert memory._spare_blocks
    nn.Recurrent(nn.GRUCell(3, 5)).eval()
    assert not memory._spare_blocks


def test_too_large_a_request_raises_pytorchs_error():
    with pytest.raises(RuntimeError, match="allocate"):
        memory.scratch(1 << 58, LIKE)


def test_calls_whose_graphs_overlap_keep_their_own_records():
    cell, inputs = nn.GRUCell(3, 5).double(), [sequence(steps, 2, 3) for steps in (4, 9, 4)]

    def gradients(backend):
        layer = nn.Recurrent(cell, backend)
        losses = [layer(x)[0].square().sum() for x in inputs]
        return [torch.autograd.grad(loss, cell.weight_hh, retain_graph=True) for loss in 2 * losses]

    for _ in range(2):
        assert_close(gradients("compiled"), gradients("eager"))
