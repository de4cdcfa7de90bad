"""The loops' part of `gpu.py`: forward and backward through one layer, beside its peers."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import product

import torch
from equations import CELLS, Equations
from index_linear import copy_bandwidth
from memory import peak_bytes
from peers import compiled, hoisted
from torch import Tensor

from rnnlab import nn

NAMES = ["GRU, reset before", "LayerNorm LSTM", "sLSTM", "YAML cell", "LSTM"]
GROUPS = list(product(NAMES, ["float32", "bfloat16"]))
STEPS, BATCHES, WIDTHS = [128, 1024], [16, 256], [64, 256, 1024]
SCAN_SHAPES = [(1024, 256, 256), (1024, 64, 1024), (128, 256, 1024)]
HEADER = [
    "Milliseconds, with TF32 off on every side. The peer is a `torch.compile`d step in a CUDA",
    "graph, or for the LSTM cuDNN; `auto` may take every way. Memory is a share of eager's.",
    "",
    "| Cell | dtype | T, B, H | Way | rnnlab | Peer | Speed-up | Auto's | On eager | Memory |",
    "|" + " --- |" * 10,
]
Group = tuple[str, str]
Pass = Callable[[], list[Tensor]]


@cache
def cell_of(group: Group, width: int, device: str) -> nn.Cell:
    torch.manual_seed(0)
    return CELLS[group[0]].make(width).to(device)


@cache
def layer_of(cell: nn.Cell, backend: str) -> nn.Recurrent:
    return nn.Recurrent(cell, backend)


def compiled_loop(
    equations: Equations, weights: dict[str, Tensor], dtype: torch.dtype, x: Tensor
) -> list[Tensor]:
    inputs, of_step, state = hoisted(equations, weights, x, training=True)
    of_step = [w.to(dtype) if w.dim() > 1 else w for w in of_step]  # Autocast would at each step.
    return [compiled(equations)(inputs, of_step, state)]


def passes(group: Group, shape: tuple[int, int, int], device: str) -> dict[str, Pass]:
    (name, dtype), values = (group[0], getattr(torch, group[1])), torch.randn(shape, device=device)
    cell, seed = cell_of(group, shape[2], device), torch.randn_like(values)

    def training_pass(layer: Callable[[Tensor], Sequence], weights: Iterable[Tensor]) -> Pass:
        leaves = [values.detach().requires_grad_(), *weights]

        def run() -> list[Tensor]:
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                y = layer(leaves[0])[0]
            return [y.detach(), *torch.autograd.grad(y, leaves, seed.to(y.dtype))]

        return run

    found = {
        backend: training_pass(layer_of(cell, backend), cell.parameters())
        for backend in ("eager", "compiled", *["auto"] * (name == "LSTM"))
    }
    if name != "LSTM":
        # Leaves that have served on another stream could end a capture.
        own = {key: w.detach().requires_grad_() for key, w in cell.named_parameters()}
        peer = training_pass(partial(compiled_loop, CELLS[name], own, dtype), own.values())
        return found | {"peer": peer}
    stock = torch.nn.LSTM(shape[2], shape[2], device=device)
    stock.load_state_dict({f"{key}_l0": weight for key, weight in cell.state_dict().items()})
    return found | {"peer": training_pass(stock, stock.parameters())}


def prepare(group: Group, device: str, deadline: float) -> None:
    """Compiles all that `measure` needs."""
    os.environ["RNNLAB_GPU_WAYS"] = "all"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch._dynamo.config.recompile_limit = 64
    torch._inductor.config.compile_threads = 1
    for width, batch in product(WIDTHS, BATCHES):
        if time.time() < deadline:
            check(group, batch, width, device)


@cache
def check(group: Group, batch: int, width: int, device: str) -> None:
    """On a few steps, since some cells amplify rounding without bound."""
    (_, expected), *others = (
        (k, run()) for k, run in passes(group, (4, batch, width), device).items()
    )
    for name, results in others:
        for a, b in zip(results, expected, strict=True):
            error = (a.float() - b.float()).norm() / b.float().norm()
            assert error < (1e-4 if group[1] == "float32" else 5e-2), (
                f"{name} is off by {error:.1e}"
            )


def in_a_graph(run: Pass) -> Callable[[], None]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        run()
    return graph.replay


def milliseconds(rivals: dict[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Medians of calls taken in turns, each until the card has finished it."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _, (name, call) in product(range(rounds), rivals.items()):
        torch.cuda.synchronize()
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.02:
            call()
            torch.cuda.synchronize()
            calls += 1
        samples[name].append(1e3 * elapsed / calls)
    return {name: sorted(times)[rounds // 2] for name, times in samples.items()}


def measure_one(group: Group, shape: tuple[int, int, int], device: str) -> list[object]:
    check(group, *shape[1:], device)
    rivals: dict = passes(group, shape, device)
    eager = rivals.pop("eager")
    eager_bytes, our_bytes = peak_bytes(eager, device), peak_bytes(rivals["compiled"], device)
    plain = milliseconds({"eager": eager}, rounds=1)["eager"]
    if group[0] != "LSTM":
        rivals["peer"] = in_a_graph(rivals["peer"])
    for call in rivals.values():
        call()
    times = milliseconds(rivals)
    ours, peer = times["compiled"], times["peer"]
    layer = layer_of(cell_of(group, shape[2], device), "compiled")
    stages = layer.explain(torch.empty(shape, device=device)).stages
    way = next(w for w in ("scan", "persistent kernel", "graph") if w in "".join(stages))
    auto = f"{peer / times['auto']:.2f}x" if "auto" in times else ""
    ratios = f"{peer / ours:.2f}x", auto, f"{plain / ours:.1f}x", f"{our_bytes / eager_bytes:.2f}"
    return [way, f"{ours:.3g}", f"{peer:.3g}", *ratios]


def measure(group: Group, device: str, deadline: float) -> list[str]:
    lines = []
    for shape in product(STEPS, BATCHES, WIDTHS):
        try:
            timely = time.time() < deadline
            found = measure_one(group, shape, device) if timely else ["not measured: out of time"]
        except Exception as error:  # The other cases still count.
            found = [f"failed: {error!r:.300}"]
        torch.cuda.empty_cache()
        lines.append(f"| {' | '.join(map(str, [*group, str(shape)[1:-1], *found]))} |")
    return lines


class Mix(nn.Cell):
    """minGRU's cycle alone, on gates that have been multiplied already."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("start", torch.zeros(width))

    def initial_state(self, batch_size: int) -> Tensor:
        return self.zeros(batch_size, len(self.start))

    def forward(self, gates: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        z, candidate = gates.chunk(2, dim=-1)
        h = (1 - z.sigmoid()) * h + z.sigmoid() * candidate
        return h, h


def scan_table(device: str) -> list[str]:
    """Counts the fewest bytes: forward 2 values in and 1 out, backward 4 in and 2 out."""
    copy = copy_bandwidth()
    lines = ["| minGRU's scan: T, B, H | Forward | With backward |", "| --- | --- | --- |"]
    for steps, batch, width in SCAN_SHAPES:
        layer = nn.Recurrent(Mix(width), "compiled").to(device)
        x = torch.randn(steps, batch, 2 * width, device=device, requires_grad=True)
        seed = torch.randn(steps, batch, width, device=device)
        rivals = {
            3: torch.no_grad()(lambda layer=layer, x=x: layer(x)),
            9: lambda layer=layer, x=x, seed=seed: torch.autograd.grad(layer(x)[0], x, seed),
        }
        rates = (1e3 * n * seed.nbytes / ms for n, ms in milliseconds(rivals, rounds=7).items())
        shares = " | ".join(f"{rate / copy:.0%} of {copy / 1e9:.0f} GB/s" for rate in rates)
        lines.append(f"| {steps}, {batch}, {width} | {shares} |")
    return lines
