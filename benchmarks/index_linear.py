"""IndexLinear with `rnnlab.optim`, against sparse `EmbeddingBag` and FBGEMM's fused table.

    python benchmarks/index_linear.py forward sgd adagrad      on the CPU
    python benchmarks/index_linear.py --device cuda            everything, on a GPU
    python benchmarks/index_linear.py tables                   2^20 against 2^24 keys

It needs the `benchmark` extra, and prints Markdown tables with times in milliseconds. A step is
forward, backward and update. Only IndexLinear has a bias to train, and the rivals get their offsets
ready made.
"""

import argparse
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from memory import allocated_bytes
from timing import check_agreement, interleaved, machine, print_header, print_row
from torch import Tensor

from rnnlab import nn, optim

RATE = 0.01
TURN_SECONDS = 0.03
# The batches that take turns hold this many entries, so no rival finds its rows in a cache.
ENTRIES_IN_ROTATION = 3_000_000


class Batch(NamedTuple):
    keys: Tensor
    values: Tensor
    sizes: Tensor
    offsets: Tensor
    grad: Tensor


Rival = Callable[[Batch], object]


def make_batches(
    limit: int, width: int, spread: str, rows: int, size: int, device: str
) -> list[Batch]:
    """Rows of `size` entries, give or take half. Zipf keys are scattered, as by hashing."""
    batches = []
    for _ in range(max(4, min(200, ENTRIES_IN_ROTATION // (rows * size)))):
        sizes = torch.randint(size - size // 2, size + size // 2 + 1, (rows,))
        offsets = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
        draws = torch.rand(int(offsets[-1]), dtype=torch.float64)
        ranks = (limit**draws - 1 if spread == "zipf" else limit * draws).long()
        keys = ranks * 2_654_435_761 % limit
        batch = keys, torch.rand(len(keys)), sizes, offsets, torch.randn(rows, width)
        batches.append(Batch(*(tensor.to(device) for tensor in batch)))
    return batches


def first_table(limit: int, width: int, device: str) -> Tensor:
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.manual_seed(0)
        return nn.IndexLinear(limit, width, device=device).weight.detach()


def training(module: torch.nn.Module, forward: Rival, optimizer: type) -> Rival:
    instance = optimizer(module.parameters(), lr=RATE)

    def step(batch: Batch) -> Tensor:
        instance.zero_grad()
        (y := forward(batch)).backward(batch.grad)
        instance.step()
        return y

    return step


def index_linear(limit: int, width: int, job: str, device: str) -> Rival:
    layer = nn.IndexLinear(limit, width, weight=first_table(limit, width, device))

    def forward(batch: Batch) -> Tensor:
        return layer(batch.keys, batch.values, batch.sizes)

    if job == "forward":
        return forward
    return training(layer, forward, optim.SGD if job == "sgd" else optim.Adagrad)


def in_backward(limit: int, width: int, job: str, device: str) -> Rival:
    layer = nn.IndexLinear(limit, width, weight=first_table(limit, width, device))
    optimizer = optim.SGD(layer.parameters(), lr=RATE)

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        with optimizer.update_in_backward():
            (y := layer(batch.keys, batch.values, batch.sizes)).backward(batch.grad)
        optimizer.step()
        return y

    return step


def embedding_bag(limit: int, width: int, job: str, device: str) -> Rival:
    bag = torch.nn.EmbeddingBag(
        limit, width, mode="sum", sparse=True, include_last_offset=True, device=device
    )
    bag.weight.detach().copy_(first_table(limit, width, device))

    def forward(batch: Batch) -> Tensor:
        return bag(batch.keys, batch.offsets, batch.values)

    if job == "forward":
        return forward
    return training(bag, forward, torch.optim.SGD if job == "sgd" else torch.optim.Adagrad)


def fbgemm(limit: int, width: int, job: str, device: str) -> Rival:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

    table = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(limit, width, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
        optimizer=tables.OptimType[f"EXACT_{job.upper()}"],
        learning_rate=RATE,
        device=device,
    )
    table.split_embedding_weights()[0].copy_(first_table(limit, width, device))

    def step(batch: Batch) -> Tensor:
        (y := table(batch.keys, batch.offsets, batch.values)).backward(batch.grad)
        return y

    return step


def check_rivals(rivals: dict[str, Rival], batch: Batch) -> None:
    """Outputs before and after an update. The rows' differences leave out IndexLinear's bias."""
    check_agreement(
        {name: [rival(batch).cpu().diff(dim=0) for _ in range(2)] for name, rival in rivals.items()}
    )


def rotating(rival: Rival, batches: list[Batch]) -> Callable[[], None]:
    """Gives each call the next batch. On a GPU, a call lasts until its work is done."""
    supply, on_gpu = itertools.cycle(batches), batches[0].keys.is_cuda

    def call() -> None:
        rival(next(supply))
        if on_gpu:
            torch.cuda.synchronize()

    return call


def copy_bandwidth() -> float:
    """Bytes read and written in a second by a large copy on the GPU."""
    source, target = torch.rand(2, 2**28, device="cuda")
    timing = interleaved({"copy": lambda: (target.copy_(source), torch.cuda.synchronize())})
    return 2 * source.nbytes / timing["copy"].median


def forward_bytes(batch: Batch) -> int:
    """The input, a row of the table for each entry, and the output."""
    table_rows = len(batch.keys) * batch.grad[0].nbytes
    return batch.keys.nbytes + batch.values.nbytes + table_rows + batch.grad.nbytes


def compare(job: str, options: argparse.Namespace) -> None:
    on_gpu = options.device != "cpu"
    ours = {"IndexLinear": index_linear}
    if job == "sgd" and not on_gpu:
        ours["In backward"] = in_backward
    makers = ours | {"EmbeddingBag": embedding_bag}
    if job != "forward" and not on_gpu:
        makers["FBGEMM"] = fbgemm
    bandwidth = copy_bandwidth() if on_gpu and job == "forward" else None
    extra = ["Share of copy bandwidth"] if bandwidth else []
    print_header("Outputs", "Keys", "Rows", *makers, "Speed-up", *extra)
    for width in options.outputs or ([1, 16, 64, 256] if on_gpu else [1, 16, 64]):
        # FBGEMM takes only widths that are multiples of four.
        able = {name: make for name, make in makers.items() if name != "FBGEMM" or width % 4 == 0}
        rivals = {
            name: make(options.table, width, job, options.device) for name, make in able.items()
        }
        check_rivals(rivals, make_batches(options.table, width, "zipf", 64, 100, options.device)[0])
        for spread, rows in itertools.product(options.keys, options.rows):
            batches = make_batches(options.table, width, spread, rows, options.size, options.device)
            with torch.set_grad_enabled(job != "forward"):
                calls = {name: rotating(rival, batches) for name, rival in rivals.items()}
                times = interleaved(calls, options.rounds, TURN_SECONDS)
            best = min(timing.median for name, timing in times.items() if name not in ours)
            gains = ", ".join(f"{best / times[name].median:.2f}" for name in ours)
            figures = [*(times.get(name, "-") for name in makers), gains]
            if bandwidth:
                moved = forward_bytes(batches[0]) / times["IndexLinear"].median
                figures.append(f"{moved / bandwidth:.0%}")
            print_row(width, spread, rows, *figures)


def compare_tables(options: argparse.Namespace) -> None:
    """The same number of keys, drawn from a table and from one sixteen times its size."""
    limits = options.table, 16 * options.table
    figures = [f"{n} of {limit:,}" for n in ("Step", "MB") for limit in limits]
    print_header("Outputs", "Keys", "Rows", *figures)
    for width in options.outputs or [1, 16, 64]:
        steps = {limit: index_linear(limit, width, "sgd", options.device) for limit in limits}
        for spread, rows in itertools.product(options.keys, options.rows):
            shape = width, spread, rows, options.size, options.device
            calls = {str(n): rotating(steps[n], make_batches(n, *shape)) for n in limits}
            times = interleaved(calls, options.rounds, TURN_SECONDS)
            megabytes = [f"{allocated_bytes(call) / 1e6:.2f}" for call in calls.values()]
            print_row(width, spread, rows, *times.values(), *megabytes)


def main() -> None:
    jobs = ["forward", "sgd", "adagrad", "tables"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(jobs)}; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--table", type=int, default=2**20, help="the number of keys")
    parser.add_argument("--outputs", type=int, nargs="+")
    parser.add_argument(
        "--keys", nargs="+", choices=["uniform", "zipf"], default=["uniform", "zipf"]
    )
    parser.add_argument("--rows", type=int, nargs="+", default=[64, 1024, 8192])
    parser.add_argument("--size", type=int, default=100, help="the mean number of keys in a row")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(jobs):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {jobs}")

    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    print(machine() if options.device == "cpu" else f"{torch.cuda.get_device_name()}; {machine()}")
    for job in options.jobs or jobs:
        print(f"\n{job}")
        compare_tables(options) if job == "tables" else compare(job, options)


if __name__ == "__main__":
    main()
