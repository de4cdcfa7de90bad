"""A worker's side of a trial."""

import errno
import fcntl
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities.exceptions import SIGTERMException

from rnnlab.data import DataModule
from rnnlab.registry import ConfigError, suggest
from rnnlab.run.assemble import prepare
from rnnlab.run.checkpoint import DivergedError
from rnnlab.run.evaluate import score
from rnnlab.run.fingerprint import data_files, fingerprints, is_stream
from rnnlab.run.folder import (
    CONFIG,
    Destination,
    HeldError,
    WriteError,
    to_json,
    write_json,
    write_text,
)
from rnnlab.run.monitor import Monitor
from rnnlab.run.reading import keep_readings
from rnnlab.run.sweep.job import Check, Job, Outcome
from rnnlab.run.sweep.pruning import CURVE, read_curve, trails
from rnnlab.run.train import resume, train
from rnnlab.run.trainer import lightning, logged_scores, make_trainer, scoring_settings

log = logging.getLogger(__name__)

_BRIEFLY = {"accelerator": "cpu", "devices": 1, "limit_val_batches": 2}


class _Pruned(Exception):
    pass


class _Watcher(Callback):
    """Keeps the trial's curve in its folder, where it outlasts a kill, and holds it to the bar."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.curve = read_curve(job.folder)

    def setup(self, trainer: Any, task: Any, stage: str) -> None:
        for callback in trainer.callbacks:
            if isinstance(callback, Monitor):
                callback.varied = self._job.varied

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        job, step = self._job, trainer.global_step
        latest = logged_scores(trainer, "val").get(job.metric)
        if trainer.sanity_checking or latest is None:
            return
        self.curve = {s: value for s, value in self.curve.items() if s < step} | {step: latest}
        write_json(job.folder / CURVE, self.curve)
        goes_on = trainer.state.fn == TrainerFn.FITTING and not trainer.should_stop
        has_steps_left = goes_on and not 0 <= trainer.estimated_stepping_batches <= step
        if has_steps_left and trails(list(self.curve.values()), job.bar, job.direction):
            raise _Pruned


def check(job: Check) -> Outcome:
    keep_readings()
    try:
        with lightning():
            config = job.experiment.config()
            for key, path in data_files(config.data).items():
                if is_stream(path):
                    raise ConfigError(f"{key}: {path} is a pipe, which only one trial could read")
            task, data = prepare(config)
            if job.is_local:
                make_trainer(config.trainer)
            if job.metric:
                brief = scoring_settings(config.trainer) | _BRIEFLY
                scores = score(task, data, ["val"], brief, config.seed)
                if job.metric not in scores:
                    advice = suggest(job.metric, scores)
                    raise ConfigError(f"search.metric: the task has no {job.metric}. {advice}")
    except ConfigError as error:
        return Outcome("failed", str(error))
    except Exception, SystemExit:  # the trial will meet it again, and log it
        return Outcome("waiting", spoils_worker=True)
    return Outcome("waiting")


def run(job: Job) -> Outcome:
    keep_readings()
    with ExitStack() as stack:
        try:
            stack.enter_context(_logging(job))
            watcher, config = _Watcher(job), job.experiment.config()
            if change := _changed_data(config.data, job.digests):
                return Outcome("waiting", change, stops_sweep=True)
            if (job.folder / CONFIG).exists():
                keys = data_files(config.data)
                files = {key: name for key, name in config.data.items() if f"data.{key}" in keys}
                result = resume(job.folder, [watcher], config.plugins, files)
            else:
                destination = Destination(job.folder, "hydra.sweep.subdir")
                result = train(config, destination, [watcher])
        except _Pruned:
            best = (min if job.direction == "minimize" else max)(watcher.curve.values())
            return Outcome("pruned", metrics={job.metric: best})
        except SIGTERMException, KeyboardInterrupt:
            return Outcome("failed", "its process was told to stop", {}, True, True)
        except (Exception, SystemExit) as error:
            return _failure(error)
    return Outcome("finished", metrics=json.loads(to_json(result.metrics)))


def _failure(error: BaseException) -> Outcome:
    is_passing = isinstance(error, WriteError | HeldError)
    is_foreseen = is_passing or isinstance(error, ConfigError | DivergedError | ChildProcessError)
    cause = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    log.error("error: %s", cause, exc_info=not is_foreseen)
    is_passing = is_passing or _is_from_full_disk(error)
    return Outcome("failed", cause, interrupted=is_passing, spoils_worker=not is_foreseen)


def _is_from_full_disk(error: BaseException | None) -> bool:
    """A log, a cache or a user's own file may be the first to find no room."""
    while error is not None and getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
        error = error.__context__
    return error is not None


def _changed_data(spec: dict[str, Any], digests: Path) -> str | None:
    """Trials that learnt from different data could not be compared."""
    now = fingerprints(spec, DataModule())
    for key, path in data_files(spec).items():
        # Without the working folder, which may move, and the sweep with it.
        name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        kept = digests / sha256(bytes(name)).hexdigest()
        if kept.exists() and kept.read_text() != now[key]:
            what = "changed" if path.exists() else "gone"
            return f"{key}: {path} has {what} since the sweep began. Put it back as it was."
        if path.exists() and not kept.exists():
            with suppress(WriteError):  # another worker is writing the same
                write_text(kept, now[key])
    return None


@contextmanager
def _logging(job: Job) -> Iterator[None]:
    """Send the process's output to the trial's log, C libraries' and children's too."""
    logger, handler = logging.getLogger("rnnlab"), logging.StreamHandler()
    job.log.parent.mkdir(exist_ok=True)
    with job.log.open("ab") as file:
        # A cluster's job can outlive its sweep. Its successor waits here, and finds the work done.
        fcntl.flock(file, fcntl.LOCK_EX)
        streams = {stream: os.dup(stream) for stream in (() if job.has_terminal else (1, 2))}
        for stream in streams:
            os.dup2(file.fileno(), stream)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.setLevel(logging.ERROR)
            logger.removeHandler(handler)
            with suppress(OSError):  # a full disk, which the outcome tells of
                sys.stdout.flush()
            for stream, original in streams.items():
                os.dup2(original, stream)
                os.close(original)
