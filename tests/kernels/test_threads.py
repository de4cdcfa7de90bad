"""Kernels on PyTorch's team of threads."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from rnnlab import nn
from rnnlab.kernels.cpu import launch
from rnnlab.kernels.cpu.cache import load_module
from rnnlab.kernels.cpu.handover import SEATS, run_with_helpers
from rnnlab.kernels.cpu.launch import Kernel

needs_team = pytest.mark.skipif(launch.OPENMP_TEAM is None, reason="needs GNU's OpenMP interface")
COUNT = Kernel("def count(part, parts, x):\n    x[part] += parts\n", "count")
RELAY = """
from numba import cfunc, types
from rnnlab.kernels.cpu.handover import hand_over
from rnnlab.kernels.cpu.vector import address_of, pointer_to

@cfunc("void(CPointer(int64), int64, int64)", cache=True)
def add_round(job, part, parts):
    job[2 + part] += job[0]

def relay(part, parts, seats, team, routine, job, pieces, rounds):
    for job[0] in range(1, rounds + 1):
        size = job[0] % 2 << 40  # Every other round is too small to be worth a helper.
        hand_over(pointer_to(types.int64, seats), team, routine, address_of(job), pieces, size)
        for piece in range(pieces):
            job[1] += job[2 + piece] != job[0] * (job[0] + 1) // 2
"""


@pytest.mark.parametrize("team", [launch._run_team, launch._run_python_threads])
def test_every_part_runs_once(team, monkeypatch, threads):
    threads(4)
    monkeypatch.setattr(launch, "_run_team", team)
    counts = torch.zeros(37, dtype=torch.int64)
    COUNT(counts, threads=3, parts=37)
    assert (counts == 37).all()


@needs_team
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's list of threads")
def test_a_kernel_for_few_threads_ends_none_of_the_others(threads):
    threads(5)
    counts, seen = torch.zeros(5, dtype=torch.int64), []
    for _ in range(3):
        COUNT(counts, threads=2)
        COUNT(counts, threads=5)
        seen.append(set(Path("/proc/self/task").iterdir()))
    assert seen[-1] <= seen[0]


@needs_team
@pytest.mark.parametrize(("team", "pieces"), [(1, 3), (2, 2), (2, 5), (6, 3), (6, 6)])
def test_each_part_handed_over_is_done_once_before_the_next_round(team, pieces, threads):
    threads(team)
    job, rounds = torch.zeros(2 + pieces, dtype=torch.int64), 5000
    routine = load_module(RELAY).add_round.address
    run_with_helpers(Kernel(RELAY, "relay").prepare(SEATS, team, routine, job, pieces, rounds))
    assert job.tolist() == [rounds, 0, *[rounds * (rounds + 1) // 2] * pieces]


@needs_team
@pytest.mark.parametrize(("width", "is_helped"), [(24, False), (130, True)])
def test_only_a_product_large_enough_to_share_starts_a_team(width, is_helped, monkeypatch, threads):
    threads(2)
    monkeypatch.setattr(launch, "_run_team", team := Mock(wraps=launch._run_team))
    nn.Recurrent(nn.GRUCell(width, width), "compiled")(torch.randn(600, 1, width))
    assert team.called == is_helped


def test_calls_from_several_threads_of_python_give_the_same_bits(threads):
    threads(3)
    layer, inputs = nn.Recurrent(nn.GRUCell(130, 130), "compiled"), torch.randn(4, 300, 1, 130)
    weights = list(layer.parameters())

    def run(x):
        y, _ = layer(x)
        return torch.cat([t.flatten() for t in (y, *torch.autograd.grad(y, weights, x))])

    expected = list(map(run, inputs))
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(run, [*inputs] * 5), expected * 5, strict=True))
