"""The other processes of a run on several devices. The process that began the run is rank 0.

They are started afresh, since neither CUDA nor OpenMP survives a fork, and then kept for the next
run of a sweep. Each ends as soon as rank 0 does, however that ends.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from rnnlab.registry import ConfigError, load_plugin, user_types
from rnnlab.run.checkpoint import DivergedError
from rnnlab.run.config import Config
from rnnlab.run.fit import Training
from rnnlab.run.stored import last_checkpoint
from rnnlab.run.trainer import lightning

_READY, _ENDED = "ready", "ended"
_LAST_WORDS_SECONDS = 5.0


@dataclass(frozen=True)
class _Job:
    config: Config
    plugins: list[str]
    user_types: set[str]
    fitted: dict[str, Any]
    folder: Path
    resumes: bool
    threads: int
    meeting_place: Path
    working_folder: Path


class _Rank:
    """A process, as rank 0 sees it. Of a job it says: ready, any error, and ended."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(number), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for rank 0, which passes it on
            )

    def wait(self) -> None:
        try:
            error = self.connection.recv()
        except (EOFError, ConnectionError):
            error = f"it ended with status {self.process.wait()}"
        if error not in (_READY, _ENDED):
            raise ChildProcessError(f"the process of device {self.number} failed: {error}")

    def has_ended_job(self) -> bool:
        with suppress(EOFError, ConnectionError):
            while self.connection.poll(_LAST_WORDS_SECONDS):
                if self.connection.recv() == _ENDED:
                    return True
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


_idle: dict[int, _Rank] = {}
if hasattr(os, "fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def other_ranks(training: Training, plugins: Sequence[str | Path], resumes: bool) -> Iterator[None]:
    """Have the run's other devices, if any, train along. They share this process's threads."""
    count = training.trainer.num_devices
    if count == 1:
        yield
        return
    ranks = [_idle_or_new(number) for number in range(1, count)]
    with tempfile.TemporaryDirectory(prefix="rnnlab-") as place:
        job = _Job(
            replace(training.config, trainer=training.settings),
            [str(Path(plugin).absolute()) for plugin in plugins],
            user_types(asdict(training.config)),
            training.data.state_dict(),
            training.checkpoints.folder,
            resumes,
            max(1, torch.get_num_threads() // count),
            Path(place, "ranks"),
            Path.cwd(),
        )
        try:
            for rank in ranks:
                rank.connection.send_bytes(pickle.dumps(job))  # `send` would share its tensors
            for rank in ranks:
                rank.wait()
            with _joined(training, job), _explained(ranks):
                yield
        finally:
            _keep_or_kill(ranks)


def _keep_or_kill(ranks: list[_Rank]) -> None:
    """When rank 0 has left the group, the others come to the end of their job, unless they hang."""
    for rank in ranks:
        if rank.has_ended_job():
            _idle[rank.number] = rank
        else:
            rank.kill()


def _idle_or_new(number: int) -> _Rank:
    rank = _idle.pop(number, None)
    return rank if rank is not None and rank.process.poll() is None else _Rank(number)


@contextmanager
def _explained(ranks: list[_Rank]) -> Iterator[None]:
    """When another process fails, PyTorch tells this one only that a connection has closed."""
    try:
        yield
    except RuntimeError as error:
        for rank in () if isinstance(error, DivergedError) else ranks:
            if rank.connection.poll(_LAST_WORDS_SECONDS):
                rank.wait()
        raise


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _joined(training: Training, job: _Job) -> Iterator[None]:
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
def _work(job: _Job, number: int, connection: Connection) -> None:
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
    connection.send(_READY)
    with _joined(training, job), suppress(KeyboardInterrupt, SystemExit):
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
            connection.send(_ENDED)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Connection(int(sys.argv[2])))
    os._exit(0)  # nothing is left to save, and unloading PyTorch takes a second
