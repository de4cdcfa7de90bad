"""One recurrent layer beside its peers, in float32, at fixed and at seeded random shapes."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import peers
import torch
from chart import draw_chart
from equations import CELLS
from memory import peak_bytes
from timing import Timing, check_agreement, interleaved, print_header, print_row, run_tables

from rnnlab import nn
from rnnlab.kernels.cpu.matmul import tiled_matmul

Shape = tuple[int, int, int]

NARROW = [(200, 1, 64), (200, 16, 64), (100, 32, 128)]
WIDE = [(100, 64, 256), (35, 128, 512), (35, 20, 650), (50, 4, 650), (100, 1, 400)]
SINGLE_ROW = [(5, 1, 128), (200, 1, 64), (1000, 1, 128)]
LARGE = [(100, 32, 128), (1000, 32, 64), (500, 64, 128), (300, 64, 256)]
FEW = ["LSTM", "GRU", "LayerNorm LSTM", "YAML cell"]
# Some cells amplify rounding without bound, so agreement is checked on the first steps.
CHECKED_STEPS = 8
SIDE = 1024


def random_shapes(longest: int = 5000) -> list[Shape]:
    """Odd widths, at each extreme of length and batch size."""
    return [(t, b, random.randrange(9, 128, 2)) for t, b in ((5, 3), (5, 500), (longest, 3))]


def time_rivals(
    name: str, shape: Shape, training: bool, chosen: Sequence[str]
) -> tuple[dict[str, Timing], float]:
    """Also the floor: the cell's multiply-adds, at the rate of the faster of two large products."""
    cell, x = CELLS[name].make(shape[2]), torch.randn(shape, requires_grad=training)
    seed = torch.randn(shape) if training else None
    rivals = {"rnnlab": peers.layer(nn.Recurrent(cell), x, seed)}
    for peer in chosen:
        if call := peers.PEERS[peer](CELLS[name], cell, x, seed):
            rivals[peer] = call
    if seed is not None:
        seed[CHECKED_STEPS:] = 0
    results = {rival: call() for rival, call in rivals.items()}
    check_agreement({rival: [y[:CHECKED_STEPS], *rest] for rival, (y, *rest) in results.items()})
    if seed is not None:
        seed.normal_()
    times = interleaved(rivals | large_products(), rounds=5, turn_seconds=0.02)
    seconds_each = min(times.pop(product).median for product in large_products()) / SIDE**3
    weights = sum(w.numel() for k, w in cell.named_parameters() if w.dim() == 2 and k != "peephole")
    return times, (3 if training else 1) * shape[0] * shape[1] * weights * seconds_each


@cache
def large_products() -> dict[str, Callable[[], object]]:
    a, b = torch.randn(2, SIDE, SIDE)
    return {"torch.mm": lambda: a @ b, "tiles": lambda: tiled_matmul(a, b)}


def compare(
    cells: Sequence[str],
    shapes: Callable[[], list[Shape]],
    training: bool,
    options: argparse.Namespace,
) -> dict[tuple[str, Shape], dict[str, Timing]]:
    print_header("Cell", "T, B, H", "rnnlab", *options.peers, "Speed-up", "Over the floor")
    results, speed_ups = {}, {}
    for name in options.cells or cells:
        for shape in options.shape or shapes():
            times, floor = time_rivals(name, shape, training, options.peers)
            results[name, shape] = times
            ours, *others = (timing.median for timing in times.values())
            gain = speed_ups[name, shape] = min(others) / ours
            figures = (times.get(rival, "") for rival in ("rnnlab", *options.peers))
            print_row(name, str(shape)[1:-1], *figures, f"{gain:.2f}x", f"{ours / floor:.3g}x")
    if custom := [gain for (name, _), gain in speed_ups.items() if name != "LSTM"]:
        print(f"\nWithout the LSTM, the geometric mean is {geometric_mean(custom):.2f}x.")
    return results


def narrow(options: argparse.Namespace) -> None:
    """Forward and backward, up to 128 units."""
    results = compare(list(CELLS), lambda: NARROW + random_shapes(), True, options)
    if options.chart:
        shown = {key: times for key, times in results.items() if key[0] in FEW and key[1] in NARROW}
        draw_chart(shown, options.chart)


def wide(options: argparse.Namespace) -> None:
    """Forward and backward, from 256 units."""
    compare(FEW, lambda: WIDE, True, options)


def inference(options: argparse.Namespace) -> None:
    """Forward alone, at a batch of one."""
    compare(FEW, lambda: SINGLE_ROW, False, options)


def bfloat16(options: argparse.Namespace) -> None:
    """Forward and backward in float32, and the gain from autocast to bfloat16."""
    shapes = options.shape or [*NARROW, *WIDE[:3]]
    print_header("Cell", *(str(shape)[1:-1] for shape in shapes))
    for name in options.cells or FEW:
        row = []
        for shape in shapes:
            x = torch.randn(shape, requires_grad=True)
            call = peers.layer(nn.Recurrent(CELLS[name].make(shape[2])), x, x.detach())
            rivals = {"float32": call, "bfloat16": torch.autocast("cpu", torch.bfloat16)(call)}
            check_agreement({k: [run()[0][:CHECKED_STEPS]] for k, run in rivals.items()}, 0.03)
            plain, mixed = interleaved(rivals, rounds=5, turn_seconds=0.02).values()
            row.append(f"{plain.median / mixed.median:.2f}x")
        print_row(name, *row)


def memory(options: argparse.Namespace) -> None:
    """Peak MiB of forward and backward, its share of the plain loop's, and its cost in time."""
    shapes = options.shape or LARGE
    print_header("Cell", *(str(shape)[1:-1] for shape in shapes))
    for name in options.cells or [name for name in CELLS if name != "Elman"]:
        row = []
        for shape in shapes:
            cell, x = CELLS[name].make(shape[2]), torch.randn(shape, requires_grad=True)
            layers = (
                nn.Recurrent(cell),
                nn.Recurrent(cell, recompute=False),
                nn.Recurrent(cell, "eager"),
            )
            ours, keeping, plain = (peers.layer(layer, x, x.detach()) for layer in layers)
            times = interleaved({"ours": ours, "keeping": keeping}, rounds=3, turn_seconds=0.01)
            peak, cost = peak_bytes(ours), times["ours"].median / times["keeping"].median - 1
            row.append(f"{peak / 2**20:.0f}, {peak / peak_bytes(plain):.2f}, {cost:+.0%}")
        print_row(name, *row)


def time_first_call(name: str, steps: int) -> None:
    layer, x = nn.Recurrent(CELLS[name].make(128), "compiled"), torch.randn(steps, 16, 128)
    start = time.perf_counter()
    layer(x)[0].sum().backward()
    print(f"{time.perf_counter() - start:.1f} s")


def compilation(options: argparse.Namespace) -> None:
    """The first forward and backward pass of a new process, at 128 units."""

    def first_call(name: str, steps: int, folder: str) -> str:
        command = [sys.executable, "-c", f"import cells; cells.time_first_call({name!r}, {steps})"]
        variables = os.environ | {"RNNLAB_CACHE_DIR": folder}
        return subprocess.check_output(command, env=variables, cwd=sys.path[0], text=True).strip()

    print_header("Cell", "First, T = 10", "Later process, T = 2,000")
    with tempfile.TemporaryDirectory() as folder:
        for i, name in enumerate(options.cells or FEW[1:]):
            times = (first_call(name, steps, folder) for steps in (10, 2000))
            print_row(name if i else f"{name}, into an empty cache", *times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--shape", action="append", type=lambda s: tuple(map(int, s.split(","))))
    parser.add_argument("--cells", nargs="+", choices=CELLS)
    parser.add_argument("--peers", nargs="+", choices=peers.PEERS, default=list(peers.PEERS))
    parser.add_argument("--chart", type=Path, help="an SVG file for the chart of `narrow`")
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    run_tables(__doc__, narrow, wide, inference, bfloat16, memory, compilation, parser=parser)
