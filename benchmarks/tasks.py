"""Each task through `rnnlab train`, `eval` and `predict`, and the start-up of the commands."""

import random
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from commands import curve, in_process, python
from timing import print_header, print_row, run_tables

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


def time_commands(name: str, file: str, inputs: str, backend: str) -> list[float]:
    """A training step in milliseconds, and then `eval` and `predict` in seconds."""
    with tempfile.TemporaryDirectory() as run:
        settings = (
            f"max_steps={STEPS}",
            "min_steps=null",
            "log_every_n_steps=5",
            "limit_val_batches=1",
        )
        words = f"data.train={file}", f"backend={backend}", *(f"trainer.{s}" for s in settings)
        in_process("train", name, *words, "trainer.val_check_interval=1000", f"hydra.run.dir={run}")
        points = curve(run, "train/loss")[1:]
        step = np.median(np.diff([point.wall_time for point in points])) / 5 * 1e3
        return [
            step,
            in_process("eval", run, f"data.test={file}"),
            in_process("predict", run, inputs),
        ]


def commands() -> None:
    """The default experiments on 2,000 generated examples, once everything is imported.

    No other tool has these commands, so the gain in brackets is over `backend=eager`.
    """
    print_header("Experiment", "Training step, ms", "`eval`, s", "`predict`, s")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, files in write_files().items():
            _, plain, ours = (time_commands(name, *files, b) for b in ("auto", "eager", "auto"))
            print_row(
                f"`{name}`", *(f"{a:.2g} ({b / a:.1f}x)" for a, b in zip(ours, plain, strict=True))
            )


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
