"""Trials as submitit's jobs, one each: on Slurm, or on this machine in its local mode."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from unittest.mock import patch

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from rnnlab.registry import blame
from rnnlab.run.sweep.job import Outcome
from rnnlab.run.sweep.pool import Work, worker_environment
from rnnlab.run.sweep.shares import Share


@dataclass
class _Submission(submitit.helpers.Checkpointable):
    """If Slurm requeues it, it is simply called again, and the trial resumes."""

    job: Work
    share: Share | None
    sweep: int
    """The id of the sweep's process, which a local job must not outlive."""
    _was_warned = False

    def __call__(self) -> Outcome:
        if self.share:
            self.share.take(self._wait_for_sweep)
        # submitit would answer its warning of the time limit by leaving with no checkpoint.
        warning = submitit.JobEnvironment._usr_sig()
        requeue: Any = signal.signal(warning, self._warn)
        outcome = self.job()
        if self._was_warned and outcome.interrupted:
            requeue(warning)
        return outcome

    def _warn(self, *_: Any) -> None:
        self._was_warned = True
        signal.raise_signal(signal.SIGTERM)

    def _wait_for_sweep(self) -> None:
        with suppress(ProcessLookupError):
            while True:
                os.kill(self.sweep, 0)
                time.sleep(0.2)


class Cluster:
    """`settings` are `hydra.launcher`. With `shares` the jobs are local; else `size` are queued."""

    def __init__(
        self, settings: dict[str, Any], folder: Path, size: int, shares: Sequence[Share] = ()
    ) -> None:
        self.size, self._shares = size, shares
        self._jobs: dict[int, tuple[int, Any]] = {}  # a trial's number and job, by their place
        kind, common = "local" if shares else "slurm", {f.name for f in fields(BaseQueueConf)}
        given = {
            key if key in common else f"{kind}_{key}": value
            for key, value in settings.items()
            if value is not None and key != "_target_"
        }
        logs = given.pop("submitit_folder", folder / ".submitit" / "%j")
        retries = {key: given.pop(key) for key in list(given) if key.endswith("max_num_timeout")}
        with blame("hydra.launcher"):
            self._executor = submitit.AutoExecutor(logs, kind, **retries)
            self._executor.update_parameters(**given)

    def start(self, jobs: Mapping[int, Work]) -> None:
        places = (place for place in range(self.size) if place not in self._jobs)
        started = {}
        environment = patch.dict(os.environ, worker_environment())
        with blame("hydra.launcher"), environment, self._executor.batch():
            for place, (number, job) in zip(places, jobs.items(), strict=False):
                share = self._shares[place] if self._shares else None
                started[place] = number, self._executor.submit(_Submission(job, share, os.getpid()))
        self._jobs |= started

    def wait(self, seconds: float) -> dict[int, Outcome]:
        deadline = time.monotonic() + seconds
        done: list[int] = []
        while not done and time.monotonic() < deadline:
            time.sleep(0.1 if self._shares else seconds)
            done = [place for place, (_, job) in self._jobs.items() if job.done()]
        return {number: self._outcome(job) for number, job in map(self._jobs.pop, done)}

    def close(self) -> None:
        while self._jobs:
            self._jobs.popitem()[1][1].cancel(check=False)

    def _outcome(self, job: Any) -> Outcome:
        if self._shares and not job.paths.result_pickle.exists():  # which submitit would wait for
            time.sleep(0.5)  # if the whole sweep is being killed, this trial has not failed
            return Outcome("failed", f"its process was killed; see {job.paths.stderr}")
        try:
            return job.result()
        except submitit.core.utils.UncompletedJobError as error:
            was_cut_short = "not requeued" in str(error)
            how = "ran out of time" if was_cut_short else f"ended in the state {job.state}"
            is_own_fault = job.state in ("FAILED", "OUT_OF_MEMORY") and not was_cut_short
            cause = f"its job {job.job_id} {how}; see {job.paths.stderr}"
            return Outcome("failed", cause, interrupted=not is_own_fault)
