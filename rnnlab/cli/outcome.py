"""What `train` and `resume` print as they end. Each function returns the exit status."""

import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.cli.table import print_table

if TYPE_CHECKING:
    from rnnlab.run.sweep import Sweep
    from rnnlab.run.train import Result


def show_run(train: "Callable[[], Result]") -> int:
    from rnnlab.run.checkpoint import DivergedError

    try:
        result = train()
    except (DivergedError, OSError) as error:
        return _fail(error)
    print(f"\nScores of the best checkpoint (step {result.step}):")
    print_table([["", name, _number(value)] for name, value in result.metrics.items()])
    if result.sample:
        print(f"\nSample:\n{result.sample}")
    _print_folder(result.folder)
    return 0


def show_sweep(conduct: "Callable[[], Sweep]") -> int:
    try:
        sweep = conduct()
    except OSError as error:
        return _fail(error)
    trials = sweep.trials
    names = list(dict.fromkeys(name for trial in trials for name in trial.metrics))
    rows = [["run", "overrides", *names, "state"]]
    for trial in trials:
        scores = [_number(trial.metrics.get(name)) for name in names]
        state = f"failed: {trial.error.splitlines()[0]}" if trial.error else trial.state
        rows.append([trial.folder or "-", " ".join(trial.overrides), *scores, state])
    print()
    print_table(rows)
    counts = Counter(trial.state for trial in trials)
    print("\n" + (", ".join(f"{n} {state}" for state, n in counts.items()) or "No trials") + ".")
    if best := sweep.best():
        mean = f", the mean of {len(best.trials)} seeds" if len(best.trials) > 1 else ""
        words = shlex.join(f"{key}={value}" for key, value in best.settings.items())
        print(f"Best {sweep.metric}: {_number(best.score)}{mean}{words and ', with '}{words}")
    _print_folder(sweep.folder)
    print(
        f"To rank and compare the trials:\n  {shlex.join(['rnnlab', 'report', str(sweep.folder)])}"
    )
    if any(trial.interrupted for trial in trials):
        command = shlex.join(["rnnlab", "resume", str(sweep.folder)])
        print(f"To go on with the trials that were interrupted:\n  {command}")
    if counts["failed"]:
        print(f"error: {counts['failed']} of {len(trials)} trials failed", file=sys.stderr)
    return 1 if counts["failed"] else 0


def _fail(error: Exception) -> int:
    print(f"error: {error}", file=sys.stderr)
    return 1


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:#.5g}"


def _print_folder(folder: Path) -> None:
    # After `make train`, the environment that holds TensorBoard is not on the PATH.
    beside = Path(sys.executable).with_name("tensorboard")
    command = "tensorboard" if shutil.which("tensorboard") or not beside.exists() else str(beside)
    print(f"\nSaved in {folder}. To see the curves:")
    print(f"  {shlex.join([command, '--logdir', str(folder)])}")
