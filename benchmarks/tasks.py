"""Each task through `rnnlab train`, `eval` and `predict`, and the start-up of the commands."""

import random
import statistics
import tempfile
import time
from contextlib import chdir
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from commands import curve, in_process, python
from stock_layers import commands_on_stock_layers, use_stock_layers
from timing import check_agreement, print_header, print_row, run_tables

from rnnlab import nn
from rnnlab.run.assemble import prepare
from rnnlab.run.compose import Experiment

STEPS, ROWS = 40, 2000


def sentence(words: int = 12) -> list[str]:
    return [f"w{int(500 ** random.random())}" for _ in range(random.randint(3, 2 * words))]


def write_files() -> dict[str, tuple[str, str]]:
    """For each experiment, a file to train and to score on, and one to predict for."""
    sentences = [sentence() for _ in range(ROWS)]
    hours = np.datetime64("2020-01-01T00") + np.arange(2 * ROWS)
    files = {
        "text.txt": map(" ".join, sentences),
        "prompt.txt": ["w1 w2"],
        "tagged.txt": ("".join(f"{w} T{len(w)}\n" for w in words) for words in sentences),
        "texts.csv": ["text,label", *(f"{' '.join(words)},{len(words[0])}" for words in sentences)],
        "series.csv": [
            "time,a,b",
            *(f"{t}:00,{i % 24},{random.random()}" for i, t in enumerate(hours)),
        ],
        "pairs.tsv": (f"{' '.join(words[:9])}\t{' '.join(words[8::-1])}" for words in sentences),
        "rows.svm": (
            f"{len(words) % 2} " + " ".join(f"{k}:1" for k in sorted({int(w[1:]) for w in words}))
            for words in sentences * 10
        ),
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n")
    images = np.random.default_rng(0).random((ROWS, 28, 28), dtype=np.float32)
    np.savez("images.npz", images=images, labels=np.arange(ROWS) % 10)
    same = {"tagging": "tagged.txt", "classification": "texts.csv", "forecasting": "series.csv"}
    same |= {"seq2seq": "pairs.tsv", "glimpse": "images.npz", "sparse_mlp": "rows.svm"}
    texts = dict.fromkeys(("char_lm", "word_lm"), ("text.txt", "prompt.txt"))
    return texts | {name: (file, file) for name, file in same.items()}


def train_by_rnnlab(words: list[str], run: str) -> float:
    """Seconds a step, from one logged step to the next."""
    settings = {"max_steps": STEPS, "min_steps": "null", "log_every_n_steps": 5}
    settings |= {"limit_val_batches": 1, "val_check_interval": 1000}
    overrides = (f"trainer.{key}={value}" for key, value in settings.items())
    in_process("train", *words, *overrides, f"hydra.run.dir={run}")
    return np.median(np.diff([point.wall_time for point in curve(run, "train/loss")[1:]])) / 5


def train_by_hand(words: list[str]) -> float:
    """The task's loss in a bare loop, with PyTorch's own layers and optimisers."""
    task, data = prepare(Experiment(words[0], words[1:]).config())
    batches = list(islice(chain.from_iterable(repeat(data.train_dataloader())), STEPS))
    task.on_train_batch_start(batches[0], 0)

    def losses(task) -> tuple:
        torch.manual_seed(0)
        return task.eval().training_losses(batches[0])[:1]

    check_agreement({"rnnlab": losses(task), "by hand": losses(use_stock_layers(task))})

    tables = {part.weight for part in task.train().modules() if isinstance(part, nn.IndexLinear)}
    dense = [weight for weight in task.parameters() if weight not in tables]
    optimizers = [torch.optim.AdamW(dense, fused=True)]
    optimizers += [torch.optim.SparseAdam([table]) for table in tables]
    marks = []
    for batch in batches:
        task.on_train_batch_start(batch, 0)
        task.training_step(batch)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(dense, 1.0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        marks.append(time.perf_counter())
    return np.median(np.diff(marks[4::5])) / 5


def time_commands(name: str, file: str, inputs: str) -> list[list[float]]:
    """Ours and the peer's: a training step, `eval` and `predict`."""
    words = [name, f"data.train={file}"]
    with tempfile.TemporaryDirectory() as run:

        def use() -> list[float]:
            return [
                in_process("eval", run, f"data.test={file}"),
                in_process("predict", run, inputs),
            ]

        ours = [train_by_rnnlab(words, run), *use()]
        with commands_on_stock_layers():
            theirs = use()
        return [ours, [train_by_hand(words), *theirs]]


def commands() -> None:
    """The default experiments on 2,000 generated examples, once everything is imported.

    In brackets is the speed-up over the same model on `torch.nn`'s LSTM, GRU and `EmbeddingBag`:
    trained by a bare loop on batches that are ready, and scored by the same commands. `glimpse` has
    no stock layer, and keeps its plain loop. rnnlab's step includes batching, and logs every fifth.
    """
    print_header("Experiment", "Training step", "`eval`", "`predict`")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, files in write_files().items():
            ours, theirs = np.median([time_commands(name, *files) for _ in range(3)], axis=0)
            cells = (f"{a * 1e3:.3g} ({b / a:.2f}x)" for a, b in zip(ours, theirs, strict=True))
            print_row(f"`{name}`", *cells)


def first_step(*words: str) -> float:
    with tempfile.TemporaryDirectory() as run:
        start = time.time()
        python("-m", "rnnlab", "train", *words, "trainer.max_steps=1", f"hydra.run.dir={run}")
        return curve(run, "train/loss")[0].wall_time - start


def start_up() -> None:
    """Seconds from the start of a process, with a warm kernel cache: the median of three."""
    leave = "; import os; os._exit(0)"  # so that, as for a first step, only the start counts
    misspelt = "model.layers.embed.outptu_size=3"
    cases = {
        "`rnnlab --help`": lambda: python("-m", "rnnlab", "--help"),
        "An error in a model's key": lambda: python("-m", "rnnlab", "train", misspelt, status=2),
        "An error in a key of the data": lambda: python(
            "-m", "rnnlab", "train", "data.x=1", status=2
        ),
        "`import torch`": lambda: python("-c", "import torch" + leave),
        "`import pytorch_lightning`": lambda: python("-c", "import pytorch_lightning" + leave),
        "The first step of `char_lm`": lambda: first_step("char_lm"),
        "The first step of `custom_cell`": lambda: first_step("custom_cell"),
    }
    rounds = [[case() for case in cases.values()] for _ in range(3)]
    print_header("Up to", "Seconds")
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        print_row(name, f"{statistics.median(times):.2f}")


if __name__ == "__main__":
    run_tables(__doc__, commands, start_up)
