"""Runs rnnlab's commands for the benchmarks that time them."""

import contextlib
import gc
import io
import subprocess
import sys
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rnnlab.cli import main


def in_process(*words: object) -> float:
    """The seconds that a command takes once everything is imported."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # as the command does in its own process
    start = time.perf_counter()
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        status = main(list(map(str, words)))
    assert status == 0, log.getvalue()
    return time.perf_counter() - start


def python(*words: object, status: int = 0) -> float:
    """The seconds that a new process takes."""
    start = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return time.perf_counter() - start


def curve(folder: Path | str, name: str) -> list:
    """A run's logged points, each with its `step`, `value` and `wall_time`."""
    return EventAccumulator(str(folder)).Reload().Scalars(name)
