"""The benchmarks' own parts: that peers compute what rnnlab does, and that a difference is seen."""

from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def benchmarks_on_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")


def test_the_peers_equations_are_those_of_the_cells():
    import peers
    from equations import CELLS

    from rnnlab import nn

    for equations in CELLS.values():
        cell, x = equations.make(5), torch.randn(4, 3, 5, requires_grad=True)
        expected = peers.layer(nn.Recurrent(cell, "eager"), x, x.detach())()
        for peer in ("loop", "torch.nn"):
            if call := peers.PEERS[peer](equations, cell, x, x.detach()):
                torch.testing.assert_close(call(), expected, rtol=1e-4, atol=1e-4)


def test_stock_layers_compute_what_the_models_own_do():
    from stock_layers import use_stock_layers

    from rnnlab import nn

    both = nn.Bidirectional(*(nn.Recurrent(nn.LSTMCell(4, 3), "eager") for _ in range(2)))
    stack = nn.MultiRNNCell([nn.GRUCell(6, 5), torch.nn.Tanh(), nn.LSTMCell(5, 2)])
    model = nn.Sequential({"both": both, "stack": nn.Recurrent(stack, "eager")})
    x, mask = torch.randn(5, 3, 4), torch.arange(5)[:, None] < torch.tensor([2, 5, 3])
    y, state = model(x, mask=mask)
    actual, actual_state = use_stock_layers(model)(x, mask=mask)
    torch.testing.assert_close((actual, actual_state["both"]), (y, state["both"]))


def test_rivals_that_disagree_are_not_timed(capsys):
    from timing import race

    with pytest.raises(AssertionError, match="theirs disagrees with ours"):
        race("case", {"ours": lambda: [torch.ones(3)], "theirs": lambda: [torch.ones(3) * 1.01]})
    assert not capsys.readouterr().out


def test_the_chart_shows_every_rival_of_every_case(tmp_path):
    from chart import draw_chart
    from timing import Timing

    times = {"rnnlab": Timing(0.00125, 0), "JAX": Timing(0.0035, 0)}
    draw_chart({("GRU", (5, 3, 9)): times, ("GRU", (7, 1, 9)): times}, tmp_path / "chart.svg")
    chart = (tmp_path / "chart.svg").read_text()
    assert chart.count("1.25 ms") == chart.count("3.5 ms") == 2
    assert "7 steps, batch 1, 9 units" in chart
