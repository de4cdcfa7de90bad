"""Forward and backward through one recurrent layer, beside its peers, in float32.

python benchmarks/cells.py [cells | lstm | compile ...] [--shape T,B,H ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence

import peers
import torch
import yaml
from timing import interleaved, machine, print_header, print_row
from torch import Tensor

from rnnlab import nn, registry

YAML_CELL = """
type: graph_cell
state: {h: HIDDEN}
layers:
  gate: {type: linear, output_size: HIDDEN}
  candidate: {type: linear, output_size: HIDDEN}
nodes:
  f: sigmoid(gate(concat(x, h)))
  n: tanh(candidate(concat(x, f * h)))
  h_new: (1 - f) * h + f * n
next: {h: h_new}
outputs: h_new
"""

CELL_SHAPES = [(200, 1, 64), (200, 16, 64), (100, 32, 128)]
LSTM_SHAPES = [*CELL_SHAPES, (100, 64, 256), (100, 1, 400), (35, 20, 650)]
Shape = tuple[int, int, int]


def yaml_cell(hidden: int) -> nn.Cell:
    config = {"type": "recurrent", "cell": yaml.safe_load(YAML_CELL.replace("HIDDEN", str(hidden)))}
    return registry.build_model(config, registry.Sizes((torch.zeros(2, 2, hidden),))).cell


CELLS: dict[str, tuple[Callable[[int], nn.Cell], Callable[..., Tensor]]] = {
    "GRU": (lambda hidden: nn.GRUCell(hidden, hidden), peers.gru),
    "LayerNorm LSTM": (lambda h: nn.LSTMCell(h, h, layer_norm=True), peers.layer_norm_lstm),
    "YAML cell": (yaml_cell, peers.minimal_gated_unit),
}


def race(shape: Shape, rivals: dict[str, tuple[Callable[[Tensor], Tensor], Sequence[Tensor]]]):
    """Times each `(function, weights)`, once all are seen to compute the same thing."""
    x, seed = torch.randn(shape, requires_grad=True), torch.randn(shape)

    def training_pass(function, weights):
        return lambda: (y := function(x), *torch.autograd.grad(y, [x, *weights], seed))

    passes = {name: training_pass(*rival) for name, rival in rivals.items()}
    ours, *others = (call() for call in passes.values())
    for results in others:
        for a, b in zip(ours, results, strict=True):
            assert (a - b).norm() <= 1e-2 * b.norm(), "the rivals disagree"
    return interleaved(passes)


def as_rival(layer: torch.nn.Module):
    return lambda x: layer(x)[0], list(layer.parameters())


def report(label: list[object], timings: dict, columns: list[str]) -> None:
    fastest = min(timing.median for name, timing in timings.items() if name != "rnnlab")
    cells = [*label, *(timings.get(name, "") for name in columns)]
    print_row(*cells, f"{fastest / timings['rnnlab'].median:.2f}x")


def compare_cells(shapes: list[Shape]) -> None:
    columns = ["rnnlab", "torch.nn", "hoisted loop", "TorchScript"]
    print_header("Cell", "T, B, H", *columns, "Speed-up")
    for name, (make, function) in CELLS.items():
        for shape in shapes or CELL_SHAPES:
            torch.manual_seed(0)
            layer = nn.Recurrent(make(shape[2]))
            weights = list(layer.parameters())
            rivals = {"rnnlab": as_rival(layer)}
            for column, f in (
                ("hoisted loop", function),
                ("TorchScript", torch.jit.script(function)),
            ):
                rivals[column] = (lambda x, f=f, weights=weights: f(x, *weights)), weights
            if name == "GRU":
                stock = torch.nn.GRU(shape[2], shape[2])
                stock.load_state_dict({f"{k}_l0": v for k, v in layer.cell.state_dict().items()})
                rivals["torch.nn"] = as_rival(stock)
            report([name, str(shape)[1:-1]], race(shape, rivals), columns)


def compare_lstm(shapes: list[Shape]) -> None:
    columns = ["rnnlab", "torch.nn.LSTM"]
    print_header("T, B, H", "auto runs", *columns, "Speed-up")
    for shape in shapes or LSTM_SHAPES:
        torch.manual_seed(0)
        stock = torch.nn.LSTM(shape[2], shape[2])
        layer = nn.Recurrent.from_torch(stock)
        timings = race(shape, {"rnnlab": as_rival(layer), "torch.nn.LSTM": as_rival(stock)})
        report([str(shape)[1:-1], layer.explain(torch.zeros(shape)).backend], timings, columns)


def time_first_call(name: str, steps: int) -> None:
    layer, x = nn.Recurrent(CELLS[name][0](128)), torch.randn(steps, 16, 128)
    start = time.perf_counter()
    layer(x)[0].sum().backward()
    print(f"{time.perf_counter() - start:.1f}")


def compare_first_calls(shapes: list[Shape]) -> None:
    """Each figure comes from a new process, and includes importing Numba."""
    print_header("Cell", "Empty cache, T = 10", "Empty cache, T = 2,000", "Later process")
    for name in CELLS:
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            seconds = [
                subprocess.check_output(
                    [
                        sys.executable,
                        "-c",
                        f"import cells; cells.time_first_call({name!r}, {steps})",
                    ],
                    env={**os.environ, "RNNLAB_CACHE_DIR": cache, "PYTHONPATH": sys.path[0]},
                    text=True,
                ).strip()
                for steps, cache in ((10, first), (2000, second), (100, first))
            ]
        print_row(name, *(f"{s} s" for s in seconds))


if __name__ == "__main__":
    tables = {"cells": compare_cells, "lstm": compare_lstm, "compile": compare_first_calls}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), metavar="|".join(tables))
    parser.add_argument("--shape", action="append", type=lambda s: tuple(map(int, s.split(","))))
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message=".*torch.jit.script.*")
    print(f"{machine()}. Times are milliseconds: median ± half the interquartile range.")
    for table in arguments.tables:
        tables[table](arguments.shape)
