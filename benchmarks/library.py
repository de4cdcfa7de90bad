"""The cell catalogue, padding, single steps and long streams, in float32.

python benchmarks/library.py [catalogue | padding | step | stream ...]
"""

import resource
import subprocess
import sys

import torch
from timing import interleaved, machine, print_header, print_row

from rnnlab import nn

CELLS = {
    "Elman": nn.RNNCell,
    "Elman, start bias": lambda i, h: nn.RNNCell(i, h, start_bias=True),
    "LSTM": nn.LSTMCell,
    "LSTM, peepholes": lambda i, h: nn.LSTMCell(i, h, peepholes=True, forget_bias=1.0),
    "LSTM, projection": lambda i, h: nn.LSTMCell(i, 2 * h, projection_size=h),
    "LayerNorm LSTM": lambda i, h: nn.LSTMCell(i, h, layer_norm=True),
    "GRU": nn.GRUCell,
    "GRU, reset before": lambda i, h: nn.GRUCell(i, h, reset_before=True),
    "minGRU": nn.MinGRUCell,
    "MuFuRu": nn.MuFuRuCell,
    "sLSTM": nn.SLSTMCell,
    "GRU, residual": lambda i, h: nn.Residual(nn.GRUCell(i, h)),
    "GRU, zoneout": lambda i, h: nn.Zoneout(nn.GRUCell(i, h)),
    "GRU, variational dropout": lambda i, h: nn.VariationalDropout(nn.GRUCell(i, h), 0.2, 0.2, 0.2),
    "GRU, weight dropout": lambda i, h: nn.WeightDropout(nn.GRUCell(i, h)),
}


def training_pass(layer: nn.Recurrent, x: torch.Tensor, **options: object):
    seed, sources = torch.randn_like(x), [x, *layer.parameters()]
    return lambda: torch.autograd.grad(layer(x, **options)[0], sources, seed)


def catalogue() -> None:
    shapes = [(200, 16, 64), (100, 32, 128)]
    print_header("Cell", *(f"{c} at {s}" for s in shapes for c in ("Compiled", "Speed-up")))
    for name, make in CELLS.items():
        row: list[object] = [name]
        for shape in shapes:
            cell, x = make(shape[2], shape[2]), torch.randn(shape, requires_grad=True)
            rivals = {b: training_pass(nn.Recurrent(cell, b), x) for b in ("compiled", "eager")}
            times = interleaved(rivals, rounds=5)
            row += times["compiled"], f"{times['eager'].median / times['compiled'].median:.1f}x"
        print_row(*row)


def padding() -> None:
    print_header("Cell", "T, B, H", "Full", "Half padding", "Speed-up")
    for name in ("LSTM", "GRU", "LayerNorm LSTM"):
        for shape in [(200, 16, 64), (100, 32, 128), (60, 50, 256)]:
            steps, batch, hidden = shape
            layer = nn.Recurrent(CELLS[name](hidden, hidden))
            x = torch.randn(shape, requires_grad=True)
            lengths = torch.linspace(0, steps, batch).round().long()[torch.randperm(batch)]
            rivals = {
                "full": training_pass(layer, x),
                "half": training_pass(layer, x, lengths=lengths),
            }
            full, half = interleaved(rivals).values()
            print_row(name, str(shape)[1:-1], full, half, f"{full.median / half.median:.2f}x")


@torch.no_grad()
def step() -> None:
    """A thousand steps a call, so that the milliseconds are microseconds a step."""
    print_header("Cell", "Stateful.step", "torch.nn.LSTMCell", "Speed-up")
    stock, steps = torch.nn.LSTMCell(128, 128), torch.randn(1000, 1, 128).unbind()

    def by_hand() -> None:
        state = None
        for x in steps:
            state = stock(x, state)

    for name in ("LSTM", "GRU", "LayerNorm LSTM", "sLSTM"):
        stream = nn.Stateful(CELLS[name](128, 128)).eval()
        rivals = {"ours": lambda stream=stream: [stream.step(x) for x in steps], "stock": by_hand}
        ours, theirs = interleaved(rivals).values()
        print_row(name, ours, theirs, f"{theirs.median / ours.median:.2f}x")


def run_stream(training: bool) -> None:
    stream, x = nn.Stateful(nn.LSTMCell(128, 128), rho=20).train(training), torch.randn(8, 128)
    for count in range(1, 100_001):
        y = stream.step(x)
        if training and count % 1000 == 0:
            y.sum().backward()
        if count in (1_000, 10_000, 100_000):
            print(f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


def stream() -> None:
    """Each in a process of its own. No optimiser runs, so only `rho` bounds the graph."""
    print_header("Peak memory after", "1,000 steps", "10,000 steps", "100,000 steps")
    for mode in ("training", "evaluation"):
        script = f"import library; library.run_stream({mode == 'training'})"
        output = subprocess.check_output([sys.executable, "-c", script], cwd=sys.path[0], text=True)
        print_row(mode, *output.splitlines())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (catalogue, padding, step, stream)}
    print(f"{machine()}. Times are milliseconds: median ± half the interquartile range.")
    for name in sys.argv[1:] or tables:
        torch.manual_seed(0)
        tables[name]()
