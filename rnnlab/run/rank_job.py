"""A run as one of its several processes sees it. All but rank 0 execute this module."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from rnnlab.registry import ConfigError, load_plugin, user_types
from rnnlab.run.config import Config
from rnnlab.run.fit import Training
from rnnlab.run.stored import last_checkpoint
from rnnlab.run.trainer import lightning

READY, ENDED = "ready", "ended"


@dataclass(frozen=True)
class Job:
    config: Config
    plugins: list[str]
    user_types: set[str]
    fitted: dict[str, Any]
    folder: Path
    resumes: bool
    threads: int
    meeting_place: Path
    working_folder: Path


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def joined(training: Training, job: Job) -> Iterator[None]:
    """The processes meet through a file, and talk over loopback: no port is open to others."""
    strategy = training.trainer.strategy
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", loopback)
    is_gpu = strategy.root_device.type == "cuda"
    if is_gpu:
        torch.cuda.set_device(strategy.root_device)
    ranks = training.trainer.num_devices
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if is_gpu else "gloo",
        store=distributed.FileStore(str(job.meeting_place), ranks),
        rank=training.trainer.local_rank,
        world_size=ranks,
        device_id=strategy.root_device if is_gpu else None,
    )
    try:
        with using_threads(job.threads):
            yield
    except BaseException:
        if is_gpu:  # an orderly end would wait for exchanges that the others will never finish
            distributed.distributed_c10d._abort_process_group()
        raise
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


@lightning()
def _work(job: Job, number: int, connection: Connection) -> None:
    os.chdir(job.working_folder)
    torch.set_num_threads(job.threads)
    for plugin in job.plugins:
        load_plugin(plugin)
    for name in sorted(job.user_types - user_types(asdict(job.config))):
        raise ConfigError(f"the type {name!r} must be registered by a file in `plugins`")
    last = last_checkpoint(job.folder) if job.resumes else None
    training = Training(job.config, job.fitted, last, rank=number)
    training.checkpoints.folder = job.folder
    del last
    connection.send(READY)
    with joined(training, job), suppress(KeyboardInterrupt, SystemExit):
        training.run()


def _serve(number: int, connection: Connection) -> None:
    parent = os.getppid()

    def end_with_rank_zero() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(0)

    threading.Thread(target=end_with_rank_zero, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            job = connection.recv()
            try:
                _work(job, number, connection)
            except Exception as error:
                connection.send(f"{type(error).__name__}: {error}")
            connection.send(ENDED)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Connection(int(sys.argv[2])))
    os._exit(0)  # nothing is left to save, and unloading PyTorch takes a second
