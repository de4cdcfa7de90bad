"""What a sweep costs beyond training, how it scales to two workers, and what pruning saves.

    python benchmarks/sweeps.py [overhead] [workers] [search] [--text FILE] [--seeds 0 1]

Each figure is the wall time of whole `rnnlab train -m` commands, after one that fills the kernel
cache. `search` models `--text`, or else the Python manual. Prints Markdown tables.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from timing import machine, print_header, print_row

from rnnlab.run.sweep import Sweep, read_sweep

SMALL = """\
defaults: [rnnlab, {data: text}, {task: language_model}, _self_]
data: {batch_size: 32, unroll: 32, val_fraction: 0.02}
task: {length: 0}
model:
  type: sequential
  layers:
    embed: {type: embedding, output_size: 32}
    rnn: {type: recurrent, cell: {type: gru, hidden_size: 64}}
    head: {type: linear}
scheduler: {type: cosine_annealing_lr, interval: step}
trainer: {max_steps: 600, val_check_interval: 60, accelerator: cpu}
"""
CELLS = "model.layers.rnn.cell.type=gru,lstm"
SPACE = [
    "optimizer.lr=0.001,0.002,0.005,0.01,0.02,0.05,0.1",
    "optimizer.weight_decay=0.01,0.3",
    CELLS,
]
ONE_STEP = ["trainer.max_steps=1", "trainer.limit_val_batches=1"]


class Timed(NamedTuple):
    sweep: Sweep
    seconds: float

    def steps(self) -> int:
        files = self.sweep.folder.glob("*/curve.json")
        return sum(max(map(int, json.loads(file.read_bytes()))) for file in files)


def train(experiment: str, *words: str) -> Timed:
    folder, start = Path(tempfile.mkdtemp(dir=".")), time.perf_counter()
    command = [sys.executable, "-m", "rnnlab", "train", experiment, "-m", *words]
    done = subprocess.run([*command, f"hydra.sweep.dir={folder}"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Timed(read_sweep(folder), time.perf_counter() - start)


def overhead() -> None:
    """From the end of the first trial to that of the last, so all that a sweep does is in it."""
    print_header("Trials of one step", "Seconds a trial after the first")
    rates = "optimizer.lr=tag(log,interval(1e-4,0.1))"
    for name, experiment, *words in [
        ("char_lm, grid", "char_lm", "seed=range(11)"),
        ("custom_cell, TPE", "custom_cell", rates, "search=tpe", "search.trials=11"),
    ]:
        files = train(experiment, *words, *ONE_STEP).sweep.folder.glob("*/metrics.json")
        ends = sorted(file.stat().st_mtime for file in files)
        print_row(name, f"{(ends[-1] - ends[0]) / (len(ends) - 1):.2f}")


def workers() -> None:
    words = ["seed=range(20)", "data.batch_size=8", "hydra/launcher=joblib"]
    one, two = (train("small.yaml", *words, f"hydra.launcher.n_jobs={n}").seconds for n in (1, 2))
    print_header("20 trials", "One worker, s", "Two workers, s", "Speed-up")
    print_row("GRU of 64 units, batches of 8", f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}")


def search(text: Path | None, seeds: list[int]) -> None:
    print_header("Sweep", "Points", "Pruned", "Steps", "Seconds", "Of the grid's", "Best val/loss")
    grid, data = None, [f"data.train={text}"] if text else []
    for seed in [None, *seeds]:
        chosen = [] if seed is None else ["search=tpe", f"search.seed={seed}"]
        timed = train("small.yaml", *data, *SPACE, *chosen)
        grid, trials, best = grid or timed, timed.sweep.trials, timed.sweep.best()
        print_row(
            " ".join(chosen) or "full grid",
            len(trials),
            sum(trial.state == "pruned" for trial in trials),
            f"{timed.steps():,}",
            f"{timed.seconds:.1f}",
            f"{timed.seconds / grid.seconds:.2f}",
            f"{best.score:.4f}" if best else "-",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["overhead", "workers", "search"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1], help="of the sampler")
    parser.add_argument("--text", type=lambda name: Path(name).absolute(), metavar="FILE")
    arguments = parser.parse_args()
    parts = {
        "overhead": overhead,
        "workers": workers,
        "search": lambda: search(arguments.text, arguments.seeds),
    }
    print(machine())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("small.yaml").write_text(SMALL)
        train("small.yaml", CELLS, "data.batch_size=8,32", "trainer.max_steps=1")
        for part in arguments.parts:
            parts[part]()


if __name__ == "__main__":
    main()
