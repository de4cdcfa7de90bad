"""Times rivals side by side, so that a drifting machine affects them all alike."""

import argparse
import inspect
import platform
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch

from rnnlab.kernels.cpu.machine import CPU_NAME

# A call this long is timed cold, and in three turns only.
LONG_CALL = 0.4
# The last rival's threads spin for a while before they sleep, and would take the next one's cores.
PAUSE = 0.01


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median, and half the range between the quartiles."""

    median: float
    spread: float

    def __str__(self) -> str:
        def shown(seconds: float, digits: int) -> str:
            return np.format_float_positional(seconds * 1e3, digits, fractional=False, trim="-")

        return f"{shown(self.median, 3)} ± {shown(self.spread, 1)}"


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 9, turn_seconds: float = 0.05
) -> dict[str, Timing]:
    """Warms each rival up, then lets them take turns. A very slow one takes only three."""
    for call in rivals.values():
        call()
        start = time.perf_counter()
        for _ in range(3):  # TorchScript profiles its first calls before it optimises.
            if time.perf_counter() - start < LONG_CALL:
                call()
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            if len(samples[name]) < 3 or min(samples[name]) < LONG_CALL:
                samples[name].append(_turn(call, turn_seconds))
    quartiles = {name: statistics.quantiles(times, n=4) for name, times in samples.items()}
    return {name: Timing(q[1], (q[2] - q[0]) / 2) for name, q in quartiles.items()}


def _turn(call: Callable[[], object], seconds: float) -> float:
    """The median call. The first only refills the caches, unless it is long enough to count."""
    time.sleep(PAUSE)
    times = [_seconds(call)]
    while times[0] < LONG_CALL and (len(times) < 2 or sum(times[1:]) < seconds):
        times.append(_seconds(call))
    return statistics.median(times[1:] or times)


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def check_agreement(results: Mapping[str, Sequence[Any]], tolerance: float = 1e-3) -> None:
    """Each rival's arrays against the first one's."""

    def as_array(value: Any) -> np.ndarray:
        return np.asarray(value.detach() if isinstance(value, torch.Tensor) else value, float)

    (first, expected), *others = results.items()
    for name, actual in others:
        for a, b in zip(map(as_array, expected), map(as_array, actual), strict=True):
            agrees = a.shape == b.shape and np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)
            assert agrees, f"{name} disagrees with {first}"


def race(label: str, rivals: Mapping[str, Callable[[], Sequence[Any]]], check: bool = True) -> None:
    """Prints a row for `RACE_COLUMNS`. The first rival is rnnlab."""
    if check:
        check_agreement({name: call() for name, call in rivals.items()})
    (_, ours), *others = interleaved(rivals, rounds=5, turn_seconds=0.03).items()
    name, best = min(others, key=lambda other: other[1].median)
    print_row(label, ours, name, best, f"{best.median / ours.median:.2f}x")


RACE_COLUMNS = "rnnlab", "Fastest peer", "Its time", "Speed-up"


def machine() -> str:
    return (
        f"{CPU_NAME} ({platform.machine()}), {torch.get_num_threads()} threads, "
        f"Python {platform.python_version()}, torch {torch.__version__}, Numba {numba.__version__}"
    )


def print_row(*cells: object) -> None:
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def run_tables(about: str, *tables: Callable[..., None], parser: Any = None) -> None:
    """A script's command line. With a `parser` of its own, each table gets the options."""
    by_name, wants_options = {table.__name__: table for table in tables}, parser is not None
    parser = parser or argparse.ArgumentParser()
    parser.description = about
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(by_name)}; by default all")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes and data")
    options = parser.parse_args()
    if unknown := set(options.tables) - by_name.keys():
        parser.error(f"no such table: {', '.join(sorted(unknown))}")
    print(f"{machine()}. Times are milliseconds: median ± half the interquartile range.")
    for name in options.tables or by_name:
        random.seed(options.seed)
        torch.manual_seed(options.seed)
        print(f"\n### {name}\n\n{inspect.getdoc(by_name[name]) or ''}".rstrip())
        by_name[name](*[options] * wants_options)
