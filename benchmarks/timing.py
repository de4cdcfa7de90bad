"""Times rivals side by side, so that a drifting machine affects them all alike."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numba
import torch

from rnnlab.kernels.cpu.machine import CPU_NAME


@dataclass(frozen=True)
class Timing:
    """Seconds for one call: the median, and half the range between the quartiles."""

    median: float
    spread: float

    def __str__(self) -> str:
        return f"{self.median * 1e3:.3g} ± {float(f'{self.spread * 1e3:.1g}'):g}"


def interleaved(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 9, turn_seconds: float = 0.05
) -> dict[str, Timing]:
    """Warms each rival up, then lets them take turns. A turn opens with one untimed call."""
    for call in rivals.values():
        for _ in range(4):  # TorchScript profiles its first calls before it optimises.
            call()
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, call in rivals.items():
            call()
            start, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < turn_seconds:
                call()
                calls += 1
            samples[name].append(elapsed / calls)
    quartiles = {name: statistics.quantiles(times, n=4) for name, times in samples.items()}
    return {name: Timing(q[1], (q[2] - q[0]) / 2) for name, q in quartiles.items()}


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
