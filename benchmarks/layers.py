"""Layers as users call them, beside PyTorch's own, forward and backward unless a table says not."""

import random
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import torch
from cells import FEW, random_shapes
from equations import CELLS
from memory import process_peak_mib
from peers import in_pytorch, layer
from timing import RACE_COLUMNS, interleaved, print_header, print_row, race, run_tables
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnnlab import nn

SHAPES = [(200, 16, 64), (100, 32, 128)]
CATALOGUE = {
    "Elman, start bias": lambda h: nn.RNNCell(h, h, start_bias=True),
    "LSTM, projection": lambda h: nn.LSTMCell(h, 2 * h, projection_size=h),
    "MuFuRu": lambda h: nn.MuFuRuCell(h, h),
    "GRU, residual": lambda h: nn.Residual(nn.GRUCell(h, h)),
    "GRU, zoneout": lambda h: nn.Zoneout(nn.GRUCell(h, h)),
    "GRU, variational dropout": lambda h: nn.VariationalDropout(nn.GRUCell(h, h), 0.2, 0.2, 0.2),
    "GRU, weight dropout": lambda h: nn.WeightDropout(nn.GRUCell(h, h)),
    "GRU, dropout, GRU": lambda h: nn.MultiRNNCell(
        [nn.GRUCell(h, h), torch.nn.Dropout(0.3), nn.GRUCell(h, h)]
    ),
}


def label(name: str, shape: tuple[int, ...]) -> str:
    return f"{name} | {str(shape)[1:-1]}"


def seeded(call: Callable[[], list]) -> Callable[[], list]:
    def run() -> list:
        torch.default_generator.manual_seed(0)
        return call()

    return run


def catalogue() -> None:
    """The cells and wrappers that no peer has, against the plain loop."""
    print_header("Cell", "T, B, H", *RACE_COLUMNS)
    for name, make in CATALOGUE.items():
        for shape in [*SHAPES, random.choice(random_shapes()[:2])]:
            cell, x = make(shape[2]), torch.randn(shape, requires_grad=True)
            layers = {"rnnlab": nn.Recurrent(cell), "plain loop": nn.Recurrent(cell, "eager")}
            race(
                label(name, shape), {k: seeded(layer(v, x, x.detach())) for k, v in layers.items()}
            )
    cell, x = nn.ConvLSTMCell(8, 8, (16, 16)), torch.randn(20, 8, 8, 16, 16, requires_grad=True)
    layers = {"rnnlab": nn.Recurrent(cell), "plain loop": nn.Recurrent(cell, "eager")}
    race("ConvLSTM | 20, 8, 8x16x16", {k: layer(v, x, x.detach()) for k, v in layers.items()})


def spread_lengths(x: Tensor) -> Tensor:
    return torch.linspace(1, len(x), x.shape[1]).round().long()[torch.randperm(x.shape[1])]


def packed(module: torch.nn.RNNBase, x: Tensor, lengths: Tensor) -> Tensor:
    y, _ = module(pack_padded_sequence(x, lengths, enforce_sorted=False))
    return pad_packed_sequence(y, total_length=len(x))[0]


def zeroed(module: torch.nn.RNNBase, x: Tensor, lengths: Tensor) -> Tensor:
    """In one direction padding does no harm, but the final state is lost."""
    return module(x)[0] * (torch.arange(len(x))[:, None] < lengths)[..., None]


def forms() -> None:
    """Stacks, both directions and padding, with lengths spread evenly from 1 to T."""
    print_header("Layer", "T, B, H", *RACE_COLUMNS)
    options = {
        "3 layers": {"num_layers": 3},
        "batch first": {"batch_first": True},
        "bidirectional": {"bidirectional": True},
        "padded": {},
        "padded, bidirectional": {"bidirectional": True},
    }
    for kind in (torch.nn.GRU, torch.nn.LSTM):
        for name, given in options.items():
            for shape in [SHAPES[1], random.choice(random_shapes(longest=500))]:
                stock, x = kind(shape[2], shape[2], **given), torch.randn(shape)
                x = (x.transpose(0, 1).contiguous() if stock.batch_first else x).requires_grad_()
                ours, seed = nn.Recurrent.from_torch(stock), torch.randn_like(stock(x)[0])
                rivals = {"rnnlab": layer(ours, x, seed), "`torch.nn`": layer(stock, x, seed)}
                if "padded" in name:
                    lengths = spread_lengths(x)
                    rivals = {"rnnlab": layer(ours, x, seed, lengths=lengths)}
                    for way in (packed,) if given else (packed, zeroed):
                        run = partial(way, stock, x, lengths)
                        rivals[f"`torch.nn`, {way.__name__}"] = in_pytorch(run, stock, x, seed)
                race(label(f"{kind.__name__}, {name}", shape), rivals)


def padding() -> None:
    """The gain from a batch that is half padding, over a full one."""
    print_header("Cell", *(str(shape)[1:-1] for shape in [*SHAPES, (60, 50, 256)]))
    for name in FEW:
        row = []
        for shape in [*SHAPES, (60, 50, 256)]:
            module = nn.Recurrent(CELLS[name].make(shape[2]))
            x = torch.randn(shape, requires_grad=True)
            calls = {
                "full": layer(module, x, x.detach()),
                "half": layer(module, x, x.detach(), lengths=spread_lengths(x)),
            }
            full, half = interleaved(calls, rounds=5, turn_seconds=0.03).values()
            row.append(f"{full.median / half.median:.2f}x")
        print_row(name, *row)


def run_stream(training: bool) -> None:
    stream, x = nn.Stateful(nn.LSTMCell(128, 128), rho=20).train(training), torch.randn(8, 128)
    for count in range(1, 100_001):
        y = stream.step(x)
        if training and count % 1000 == 0:
            y.sum().backward()
        if count in (1_000, 10_000, 100_000):
            print(f"{process_peak_mib():.0f} MiB")


def streams() -> None:
    """A `Stateful` LSTM with `rho=20`, B = 8 and H = 128. It goes backward every 1,000 steps."""
    print_header("Peak memory after", "1,000 steps", "10,000 steps", "100,000 steps")
    for mode in ("training", "evaluation"):
        script = f"import layers; layers.run_stream({mode == 'training'})"
        output = subprocess.check_output([sys.executable, "-c", script], cwd=sys.path[0], text=True)
        print_row(mode, *output.splitlines())


@torch.no_grad()
def steps() -> None:
    """Inference a step at a time: a thousand steps, so the times are microseconds a step."""
    print_header("`Stateful.step`", "B, H", *RACE_COLUMNS)
    for ours, theirs in (nn.LSTMCell, torch.nn.LSTMCell), (nn.GRUCell, torch.nn.GRUCell):
        for batch, width in (1, 32), (1, 128), (3, random.randrange(9, 128, 2)):
            stock, inputs = theirs(width, width), torch.randn(1000, batch, width).unbind()
            stream = nn.Stateful(ours(width, width)).eval()
            stream.module.cell.load_state_dict(stock.state_dict())

            def by_stream(stream=stream, inputs=inputs) -> list:
                stream.forget()
                return [stream.step(x) for x in inputs][-1:]

            def by_hand(stock=stock, inputs=inputs) -> list:
                state = None
                for x in inputs:
                    state = stock(x, state)
                return [state if torch.is_tensor(state) else state[0]]

            rivals = {"rnnlab": by_stream, "`torch.nn` cell": by_hand}
            race(label(theirs.__name__, (batch, width)), rivals)


def containers() -> None:
    """What a container costs beside the same operations written out."""
    print_header("Container", "T, B, H", *RACE_COLUMNS)
    for shape in SHAPES[1], random_shapes()[0]:
        x = torch.randn(shape, requires_grad=True)
        f, g = (torch.nn.Linear(shape[2], shape[2]) for _ in range(2))
        nodes = {"z": "sigmoid(g(x))", "y": "z * tanh(f(x)) + (1 - z) * x"}
        graph, each = nn.Graph("x", {"f": f, "g": g}, nodes, "y"), nn.VecsToVecs(f)

        def highway(x=x, f=f, g=g) -> Tensor:
            return (z := g(x).sigmoid()) * f(x).tanh() + (1 - z) * x

        for name, module, by_hand in (
            ("`Graph`", graph, highway),
            ("`VecsToVecs`", each, partial(f, x)),
        ):
            runs = {"rnnlab": partial(module, x), "by hand": by_hand}
            rivals = {k: in_pytorch(run, module, x, x.detach()) for k, run in runs.items()}
            race(label(name, shape), rivals)


if __name__ == "__main__":
    run_tables(__doc__, catalogue, forms, padding, steps, streams, containers)
