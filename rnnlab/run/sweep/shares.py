"""Dividing one machine's cores and GPUs among trials that run side by side."""

import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Thread
from typing import Any

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Share:
    threads: int
    gpus: tuple[str, ...] | None = None
    """Their names in CUDA_VISIBLE_DEVICES, or None to leave that as it is."""

    def take(self, wait_for_sweep: Callable[[], object]) -> None:
        """Keep this process to the share, and end it and its children when the sweep's ends."""
        os.setpgid(0, 0)  # which also leaves it to the sweep to pass on Ctrl-C
        Thread(target=_die_after, args=[wait_for_sweep], daemon=True).start()
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ[name] = str(self.threads)
        threadpool_limits(self.threads)
        torch.set_num_threads(self.threads)
        if self.gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus)


def divide(
    wanted: int, trainers: Sequence[dict[str, Any]], cores: int, gpus: Sequence[str]
) -> list[Share]:
    """A share for each worker, of which there are no more than fit. `wanted` counts as in joblib.

    `trainers` are the trials' `trainer` sections. A trial that picks its GPUs itself runs alone.
    """
    on_gpus = bool(gpus) and any(trainer.get("accelerator") != "cpu" for trainer in trainers)
    asked = [trainer.get("devices") or 1 for trainer in trainers]
    is_count = [isinstance(devices, int) and devices > 0 for devices in asked]
    each = max((n for n, counts in zip(asked, is_count, strict=True) if counts), default=1)
    room = cores // each
    if on_gpus:
        room = min(room, len(gpus) // each if all(is_count) else 1)
    count = max(1, min(wanted, room) if wanted > 0 else room + 1 + wanted)
    threads = min(torch.get_num_threads(), cores // count)
    if not on_gpus or count == 1:
        return [Share(threads, tuple(gpus) or None)] * count
    return [Share(threads, tuple(gpus[n * each : (n + 1) * each])) for n in range(count)]


def machine() -> tuple[int, list[str]]:
    """The cores and the GPUs that this process may use."""
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return cpu_count(), (visible.split(",") if visible else [str(n) for n in range(count)])[:count]


def _die_after(wait: Callable[[], object]) -> None:
    wait()
    os.killpg(0, signal.SIGKILL)
