"""Workers on this machine, each of which trains one trial after another.

They are forked from a server that has imported everything and computed nothing: a fork of a
process that has used OpenMP or CUDA would hang. The pools of joblib and `concurrent.futures` will
not do, since one killed worker fails all that they are running.
"""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, get_context, parent_process
from multiprocessing.connection import Connection, wait
from threading import RLock
from types import ModuleType
from typing import Any
from unittest.mock import patch

from tqdm import tqdm

from rnnlab.run.sweep.job import Outcome
from rnnlab.run.sweep.shares import Share

Work = Callable[[], Outcome]

_CONTEXT = get_context("forkserver")
_SECONDS_TO_SAVE = 60


def warm_up() -> None:
    """Have the server import, while the caller does something else."""
    _CONTEXT.set_forkserver_preload(["rnnlab.run.sweep.work", "rnnlab.run.sweep.pool"])
    with patch.dict(os.environ, worker_environment()):
        forkserver.ensure_running()


class Pool:
    def __init__(self, shares: Sequence[Share], timeout: float | None = None) -> None:
        self.size = len(shares)
        self._shares, self._timeout = shares, timeout
        self._workers: dict[int, _Worker] = {}  # by the index of their share
        self._busy: dict[int, int] = {}  # from such an index to a trial's number

    def start(self, jobs: Mapping[int, Work]) -> None:
        for number, job in jobs.items():
            place = next(place for place in range(self.size) if place not in self._busy)
            if place in self._workers and not self._workers[place].process.is_alive():
                self._workers.pop(place).kill()
            if place not in self._workers:
                self._workers[place] = _Worker(self._shares[place])
            self._workers[place].begin(job)
            self._busy[place] = number

    def wait(self, seconds: float) -> dict[int, Outcome]:
        """The outcomes of the jobs that end within about this time."""
        workers = {place: self._workers[place] for place in self._busy}
        wait([end for w in workers.values() for end in (w.pipe, w.process.sentinel)], seconds)
        outcomes = {}
        for place, worker in workers.items():
            if outcome := worker.outcome(self._timeout):
                outcomes[self._busy.pop(place)] = outcome
                if outcome.spoils_worker:
                    self._workers.pop(place).kill()
        return outcomes

    def close(self) -> None:
        """Busy workers are given time to save a checkpoint. A second Ctrl-C cuts it short."""
        try:
            for place, worker in self._workers.items():
                if place in self._busy:
                    worker.process.terminate()
                with suppress(OSError):
                    worker.pipe.send(None)
            deadline = time.monotonic() + _SECONDS_TO_SAVE
            for worker in self._workers.values():
                worker.process.join(max(0, deadline - time.monotonic()))
        finally:
            while self._workers:
                self._workers.popitem()[1].kill()
            self._busy.clear()


class _Worker:
    def __init__(self, share: Share) -> None:
        warm_up()
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(theirs, share, worker_environment()))
        with _hiding_main():
            self.process.start()
        theirs.close()

    def begin(self, job: Work) -> None:
        self._start = time.monotonic()
        with suppress(ConnectionError):  # `outcome` will say how it died
            self.pipe.send(job)

    def outcome(self, timeout: float | None) -> Outcome | None:
        if self.pipe.poll():
            with suppress(EOFError, ConnectionError):
                return self.pipe.recv()
        elif self.process.is_alive():
            if timeout is None or time.monotonic() < self._start + timeout:
                return None
            return Outcome("failed", "it ran past hydra.launcher.timeout", spoils_worker=True)
        self.process.join(_SECONDS_TO_SAVE)
        time.sleep(0.5)  # if the whole sweep is being killed, this trial has not failed
        code = self.process.exitcode or 0
        names = {number.value: number.name for number in signal.Signals}
        how = f"was killed by {names.get(-code, -code)}" if code < 0 else f"exited with {code}"
        was_asked = code == -signal.SIGTERM
        return Outcome("failed", f"its process {how}", interrupted=was_asked, spoils_worker=True)

    def kill(self) -> None:
        self.process.kill()
        assert self.process.pid is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)  # whatever it has started
        self.process.join()
        self.pipe.close()


def worker_environment() -> dict[str, str]:
    """For a process that finds the modules that this one does, and none in the working folder."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}


def _serve(pipe: Connection, share: Share, environment: dict[str, str]) -> None:
    os.environ.clear()  # the server's is that of the first sweep of its process
    os.environ.update(environment)
    sweep: Any = parent_process()
    share.take(sweep.join)
    gc.freeze()  # or each full collection would walk all that was imported
    tqdm.set_lock(RLock())  # its own is a semaphore, which a kill would leak
    with suppress(EOFError, ConnectionError):
        while job := pipe.recv():
            pipe.send(job())


@contextmanager
def _hiding_main() -> Iterator[None]:
    """Or `multiprocessing` would run the caller's script again in each worker."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
