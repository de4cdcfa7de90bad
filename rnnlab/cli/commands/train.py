"""Train an experiment, or a grid of them.

examples:
  rnnlab train custom_cell data.train=book.txt
  rnnlab train my_experiment.yaml -m optimizer.lr=0.003,0.01 seed=0,1,2
"""

import shlex
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.table import print_table


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="train every combination of key=a,b values"
    )


def run(arguments: Namespace) -> int:
    train = _train_grid if arguments.multirun else _train_once
    return train(*experiment_and_overrides(arguments))


def _train_once(name: str, overrides: list[str]) -> int:
    from rnnlab.run.checkpoint import DivergedError
    from rnnlab.run.compose import Experiment
    from rnnlab.run.train import train

    experiment = Experiment(name, overrides)
    try:
        result = train(experiment.config(), experiment.destination("run.dir"))
    except DivergedError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(f"\nScores of the best checkpoint (step {result.step}):")
    print_table([["", name, f"{value:#.5g}"] for name, value in result.metrics.items()])
    if result.sample:
        print(f"\nSample:\n{result.sample}")
    _print_folder(result.folder)
    return 0


def _train_grid(name: str, overrides: list[str]) -> int:
    from rnnlab.run.sweep.conduct import sweep

    folder, jobs = sweep(name, overrides)
    names = list(dict.fromkeys(name for job in jobs for name in job.metrics))
    rows = [["run", "overrides", *names, ""]]
    for job in jobs:
        scores = [f"{job.metrics[name]:#.5g}" if name in job.metrics else "-" for name in names]
        outcome = f"failed: {job.error.splitlines()[0]}" if job.error else ""
        rows.append([job.folder or "-", " ".join(job.overrides), *scores, outcome])
    print()
    print_table(rows)
    _print_folder(folder)
    if failures := sum(job.error is not None for job in jobs):
        print(f"error: {failures} of {len(jobs)} jobs failed", file=sys.stderr)
    return 1 if failures else 0


def _print_folder(folder: Path) -> None:
    # After `make train`, the environment that holds TensorBoard is not on the PATH.
    beside = Path(sys.executable).with_name("tensorboard")
    command = "tensorboard" if shutil.which("tensorboard") or not beside.exists() else str(beside)
    print(f"\nSaved in {folder}. To see the curves:")
    print(f"  {shlex.join([command, '--logdir', str(folder)])}")
