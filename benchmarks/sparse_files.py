"""Reading sparse files against scikit-learn, and training on them against Vowpal Wabbit.

    python benchmarks/sparse_files.py read [FILE ...]      generated files, and any LIBSVM files
    python benchmarks/sparse_files.py train [--sets news]  `rnnlab train sparse_linear`

Needs the `benchmark` extra, and prints Markdown tables. `--folder` keeps the generated files.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import vowpalwabbit
from sklearn.datasets import load_svmlight_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from timing import interleaved, machine, print_header, print_row

from rnnlab.data.sparse_file import SparseFile

EPOCHS = 6
ROUNDS = 3
VOWPAL = "--quiet --holdout_off --loss_function logistic"


class Shape(NamedTuple):
    rows: int
    keys: int
    draws: int
    """Of Zipf keys for a row, on average; repeats are dropped."""
    has_values: bool


SETS = {
    "news": Shape(200_000, 47_000, 100, True),  # the size and spelling of RCV1
    "clicks": Shape(500_000, 1_000_000, 25, False),
}


class Result(NamedTuple):
    rate: float
    loss: float
    start_up: float


def generate(shape: Shape, rows: int, seed: int) -> Iterator[tuple[int, str]]:
    """Labels from a logistic model, and features. Rows with values have a norm of one."""
    weights = np.random.default_rng(0).normal(size=shape.keys + 1) * (
        6 if shape.has_values else 0.5
    )
    random = np.random.default_rng(seed)
    for draws in random.integers(shape.draws // 2, shape.draws * 3 // 2, rows):
        ranks = (shape.keys ** random.random(draws)).astype(np.int64)
        keys, firsts = np.unique(ranks * 7919 % shape.keys + 1, return_index=True)
        values = np.ones(len(keys))
        if shape.has_values:
            values = np.log1p(ranks[firsts]) * random.uniform(0.5, 1.5, len(keys))
            values /= np.linalg.norm(values)
        spelling = "{}:{:.7e}" if shape.has_values else "{}:{:g}"
        features = " ".join(map(spelling.format, keys.tolist(), values.tolist(), strict=True))
        yield (1 if weights[keys] @ values > random.logistic() else -1), features


def write(folder: Path, name: str, rows: int, seed: int) -> tuple[Path, Path]:
    """The same rows as LIBSVM and as Vowpal Wabbit text."""
    svm, vowpal = (folder / f"{name}-{rows}-{seed}.{suffix}" for suffix in ("svm", "vw"))
    if not vowpal.exists():
        examples = list(generate(SETS[name], rows, seed))
        svm.write_text("".join(f"{label} {features}\n" for label, features in examples))
        vowpal.write_text("".join(f"{label} | {features}\n" for label, features in examples))
    return svm, vowpal


def read_afresh(file: Path, cache: Path) -> None:
    shutil.rmtree(cache / "data", ignore_errors=True)
    SparseFile.read(file, "libsvm")


def compare_reading(files: list[Path], cache: Path) -> None:
    print_header("File", "MB", "scikit-learn, ms", "rnnlab, ms", "Ratio", "Read again, ms")
    for file in files:
        is_multilabel = bool(SparseFile.read(file, "libsvm").labels.summary.multiple_line)
        rivals = {
            "peer": partial(load_svmlight_file, str(file), multilabel=is_multilabel),
            "ours": partial(read_afresh, file, cache),
            "cached": partial(SparseFile.read, file, "libsvm"),
        }
        peer, ours, cached = interleaved(rivals, rounds=5).values()
        cells = file.name, f"{file.stat().st_size / 1e6:.1f}", peer, ours
        print_row(*cells, f"{peer.median / ours.median:.1f}x", cached)


def train_rnnlab(train: Path, test: Path, rows: int, batch_size: int | None) -> Result:
    """The rate runs from the first validation to the last, so it pays for those and for the
    checkpoints, and counts only the rows trained on. Start-up ends with the first step."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "data.train": train,
            "data.test": test,
            "data.batch_size": batch_size or "null",
            "trainer.max_epochs": EPOCHS,
            "trainer.accelerator": "cpu",
            "hydra.run.dir": folder,
        }
        command = [sys.executable, "-m", "rnnlab", "train", "sparse_linear"]
        start = time.time()
        command += [f"{key}={value}" for key, value in settings.items()]
        subprocess.run(command, check=True, capture_output=True)
        events = EventAccumulator(folder).Reload()
        first, *_, last = events.Scalars("val/loss")
        rate = (EPOCHS - 1) * rows * 0.9 / (last.wall_time - first.wall_time)
        loss = json.loads(Path(folder, "metrics.json").read_text())["test/loss"]
        return Result(rate, loss, events.Scalars("train/loss")[0].wall_time - start)


def run_vowpal(options: str, *words: str | Path) -> tuple[float, float]:
    """The seconds that a run takes, and its mean loss."""
    start = time.perf_counter()
    workspace = vowpalwabbit.Workspace(arg_list=[*options.split(), *map(str, words)])
    loss = workspace.get_sum_loss() / max(workspace.get_weighted_examples(), 1)
    workspace.finish()
    return time.perf_counter() - start, loss


def train_vowpal(train: Path, test: Path, shape: Shape, passes: int) -> Result:
    """From its cache, with nothing held out. Its start-up is that of a run without data."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        options = f"{VOWPAL} -c --passes {passes} -b {max(18, shape.keys.bit_length())}"
        seconds, _ = run_vowpal(options, "-d", train, "-f", model)
        _, loss = run_vowpal("--quiet -t --loss_function logistic", "-i", model, "-d", test)
    start = time.perf_counter()
    command = [sys.executable, "-m", "vowpalwabbit", "--quiet", "-d", os.devnull]
    subprocess.run(command, check=True)
    return Result(passes * shape.rows / seconds, loss, time.perf_counter() - start)


def compare_training(name: str, folder: Path) -> None:
    rows = SETS[name].rows
    (svm, vowpal), (svm_test, vowpal_test) = (
        write(folder, name, rows, 1),
        write(folder, name, 20_000, 2),
    )
    rivals = {
        "Vowpal Wabbit": partial(train_vowpal, vowpal, vowpal_test, SETS[name], EPOCHS),
        "rnnlab, default batch": partial(train_rnnlab, svm, svm_test, rows, None),
        "rnnlab, batch of 8,192": partial(train_rnnlab, svm, svm_test, rows, 8192),
    }
    # These fill the caches of data and of kernels.
    one_pass = train_vowpal(vowpal, vowpal_test, SETS[name], 1)
    train_rnnlab(svm, svm_test, rows, 8192)
    rounds = [[train() for train in rivals.values()] for _ in range(ROUNDS)]
    peer_rate = statistics.median(results[0].rate for results in rounds)
    print_header(name, "Rows a second", "Range", "Ratio", "Test loss", "Start-up, s")
    for rival, results in zip(rivals, zip(*rounds, strict=True), strict=True):
        rate, loss, start_up = map(statistics.median, zip(*results, strict=True))
        spread = f"{min(results).rate:,.0f} to {max(results).rate:,.0f}"
        cells = f"{rate:,.0f}", spread, f"{rate / peer_rate:.1f}x", f"{loss:.4f}", f"{start_up:.1f}"
        print_row(rival, *cells)
    print(f"\nVowpal Wabbit's test loss after one pass: {one_pass.loss:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=str(__doc__).splitlines()[0])
    parser.add_argument("job", nargs="?", choices=["read", "train"], help="by default both")
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["RNNLAB_CACHE_DIR"] = str(folder / "cache")
        if arguments.job != "train":
            generated = [write(folder, name, SETS[name].rows // 4, 1)[0] for name in arguments.sets]
            compare_reading([*generated, *arguments.files], folder / "cache")
        if arguments.job != "read":
            for name in arguments.sets:
                compare_training(name, folder)


if __name__ == "__main__":
    main()
