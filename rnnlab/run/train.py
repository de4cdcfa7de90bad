"""One run, from its config or its folder to its scores."""

import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
from pytorch_lightning.callbacks import Callback

from rnnlab.data import Split
from rnnlab.registry import ConfigError, load_plugin
from rnnlab.run.checkpoint import read_checkpoint, unnamed_plugins
from rnnlab.run.compose import to_yaml
from rnnlab.run.config import Config
from rnnlab.run.environment import describe_environment, warn_of_changes
from rnnlab.run.evaluate import score
from rnnlab.run.explain import explain_loops, record_calls
from rnnlab.run.fingerprint import check_unchanged, fingerprints
from rnnlab.run.fit import Training
from rnnlab.run.folder import (
    CONFIG,
    ENVIRONMENT,
    FIGURES,
    METRICS,
    Destination,
    hold,
    replacing,
    write_json,
    write_text,
)
from rnnlab.run.monitor import Monitor
from rnnlab.run.placement import place
from rnnlab.run.rank_job import using_threads
from rnnlab.run.ranks import other_ranks
from rnnlab.run.stored import last_checkpoint, read_json, stored_config, stored_environment
from rnnlab.run.trainer import lightning, scoring_settings, settings_for_this_machine
from rnnlab.tasks import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    folder: Path
    step: int
    """Of the best checkpoint, which the metrics and the sample come from."""
    metrics: dict[str, float]
    sample: str | None


@lightning()
def train(config: Config, destination: Destination, callbacks: Sequence[Callback] = ()) -> Result:
    """Check everything, and only then claim a folder, train, and score the best checkpoint.

    `callbacks` run in this process alone, and stop the run by raising.
    """
    run = _Run(config, None, callbacks)
    with destination.held() as folder:
        write_text(folder / CONFIG, to_yaml(config))
        return run.complete(folder, config.plugins)


@lightning()
def resume(
    folder: str | Path,
    callbacks: Sequence[Callback] = (),
    plugins: Sequence[str | Path] = (),
    files: Mapping[str, str] | None = None,
) -> Result:
    """Finish the run in `folder`, with no code but that of the `plugins` named here.

    `files` says, by keys of the `data` section, where its files are now.
    """
    folder = Path(folder).expanduser()
    if not (folder / CONFIG).is_file():
        raise ConfigError(
            f"{folder}: {'not the folder of a run' if folder.exists() else 'no such folder'}"
        )
    if not (folder / METRICS).exists():
        with hold(folder):
            if not (folder / METRICS).exists():  # its holder may have finished just now
                return _go_on(folder, callbacks, plugins, files or {})
    log.info("%s: this run has already finished", folder)
    return Result(folder, read_checkpoint(folder)["global_step"], read_json(folder / METRICS), None)


def _go_on(
    folder: Path,
    callbacks: Sequence[Callback],
    plugins: Sequence[str | Path],
    files: Mapping[str, str],
) -> Result:
    environment, last = stored_environment(folder), last_checkpoint(folder)
    for plugin in plugins:
        load_plugin(plugin)
    config = stored_config(folder, last, files)
    if last is None and len(plugins) < len(config.plugins):  # one may hide a built-in type
        raise unnamed_plugins(f"{folder}: no checkpoint says which types are yours", config.plugins)
    # Sums are split among the threads, so another number of them would round differently.
    with using_threads(environment.get("threads", torch.get_num_threads())):
        run = _Run(config, last, callbacks, settings_for_this_machine(config.trainer))
        warn_of_changes(environment, run.environment)
        log.info("resuming from step %d", last["global_step"] if last else 0)
        del last  # it is as large as the model and its optimiser
        return run.complete(folder, plugins)


class _Run:
    """The work of a run's first process."""

    def __init__(
        self,
        config: Config,
        last: dict[str, Any] | None,
        callbacks: Sequence[Callback],
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.monitor, self._last = Monitor(config), last
        fitted = None if last is None else last["data"]
        self.training = Training(
            config, fitted, last, [self.monitor, *callbacks], settings=settings
        )
        task, data = self.training.task, self.training.data
        now = self.training.checkpoints.fingerprints = fingerprints(config.data, data)
        if last is not None:
            check_unchanged(last["progress"]["fingerprints"] or now, now, config.data)
        device, inputs, autocast = place(task, data, self.training.trainer)
        calls = record_calls(task.model, inputs)
        with autocast():
            self.loops = explain_loops(calls)
        self.environment = describe_environment(
            device, self.training.trainer.num_devices, self.loops
        )

    def complete(self, folder: Path, plugins: Sequence[str | Path]) -> Result:
        training, resumes = self.training, self._last is not None
        training.checkpoints.folder = folder
        log.info("run: %s", folder)
        log.info("%s", training.data.describe())
        log.info("parameters: %s", f"{sum(p.numel() for p in training.task.parameters()):,}")
        for path, loop in self.loops.items():
            log.info("%s: %s (%s)", path, loop.backend, loop.reason)
        with _advice_to_resume(folder):
            if not resumes:
                write_json(folder / ENVIRONMENT, self.environment)
            self.monitor.open(folder, self._last)
            self._last = None
            with closing(self.monitor):
                with other_ranks(training, plugins, resumes):
                    training.run()
                result = self._score_best(folder)
            training.checkpoints.write_status(finished=True)
            write_json(folder / METRICS, result.metrics)  # last, as it marks the run as finished
        return result

    def _score_best(self, folder: Path) -> Result:
        training, best = self.training, read_checkpoint(folder)
        task, data, trainer = training.task, training.data, training.trainer
        seed, step = training.config.seed, best["global_step"]
        task.load_state_dict(best["state_dict"])
        shows = type(task).figures is not Task.figures or type(task).tables is not Task.tables
        splits: list[Split] = []
        if "test" in data.batches and trainer.limit_test_batches:
            splits = ["test"]
        elif shows and best["scores"]:
            splits = ["val"]
        metrics = best["scores"]
        if splits:
            device = trainer.strategy.root_device
            settings = scoring_settings(training.config.trainer) | {
                "accelerator": device.type,
                "devices": [device.index] if device.index else 1,
                "limit_val_batches": trainer.limit_val_batches,  # as `fast_dev_run` has set them
                "limit_test_batches": trainer.limit_test_batches,
            }
            scores = score(task, data, splits, settings, seed)
            metrics = metrics | {name: scores[name] for name in scores if name not in metrics}
            self._write_figures(task.eval(), folder / FIGURES, step)
        sample = self.monitor.samples.get(step) or task.eval().sample(seed)
        self.monitor.write_result(metrics, sample, step)
        return Result(folder, step, metrics, sample)

    def _write_figures(self, task: Task, folder: Path, step: int) -> None:
        for name, figure in task.figures().items():
            path = folder / f"{quote(name, safe=' ')}.png"
            with replacing(path) as file:
                figure.savefig(file, format="png", dpi=150)
            self.monitor.write_image(name, path.read_bytes(), step)
        for name, table in task.tables().items():
            write_text(folder / f"{quote(name, safe=' ')}.csv", table)


@contextmanager
def _advice_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt, SystemExit, OSError:
        log.info("The run has stopped. To go on: %s", shlex.join(["rnnlab", "resume", str(folder)]))
        raise
