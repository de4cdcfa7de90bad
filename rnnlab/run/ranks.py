"""The other processes of a run on several devices. The process that began the run is rank 0.

They are started afresh, since neither CUDA nor OpenMP survives a fork, and then kept for the next
run of a sweep. Each ends as soon as rank 0 does, however that ends.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from multiprocessing import Pipe
from pathlib import Path

import torch

from rnnlab.registry import user_types
from rnnlab.run.checkpoint import DivergedError
from rnnlab.run.fit import Training
from rnnlab.run.rank_job import ENDED, READY, Job, joined

_LAST_WORDS_SECONDS = 5.0


class _Rank:
    """A process, as rank 0 sees it. Of a job it says: ready, any error, and ended."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", Job.__module__, str(number), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for rank 0, which passes it on
            )

    def wait(self) -> None:
        try:
            error = self.connection.recv()
        except EOFError, ConnectionError:
            error = f"it ended with status {self.process.wait()}"
        if error not in (READY, ENDED):
            raise ChildProcessError(f"the process of device {self.number} failed: {error}")

    def has_ended_job(self) -> bool:
        with suppress(EOFError, ConnectionError):
            while self.connection.poll(_LAST_WORDS_SECONDS):
                if self.connection.recv() == ENDED:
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
        job = Job(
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
            with joined(training, job), _explained(ranks):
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
