"""The training of a run, as each of its processes does it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytorch_lightning import seed_everything
from pytorch_lightning.callbacks import Callback, EarlyStopping

from rnnlab.data.batches import Batches
from rnnlab.registry import ConfigError, construct
from rnnlab.run.assemble import prepare
from rnnlab.run.config import Config
from rnnlab.run.fingerprint import data_files, is_stream
from rnnlab.run.saving import Checkpoints
from rnnlab.run.trainer import check_validation_interval, make_trainer


class Training:
    """Built and checked, with nothing written yet.

    `last` is the checkpoint to go on from. `settings` stand in for the config's `trainer` section.
    """

    def __init__(
        self,
        config: Config,
        fitted: dict[str, Any] | None,
        last: dict[str, Any] | None,
        callbacks: Sequence[Callback] = (),
        rank: int = 0,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.config, self.settings = config, settings or config.trainer
        self.task, self.data = prepare(config, fitted)
        self.checkpoints = Checkpoints(config, self.data, last)
        callbacks = [self.checkpoints, *_early_stopping(config), *callbacks]
        trainer = self.trainer = make_trainer(self.settings, callbacks, rank)
        self.checkpoints.attach(trainer)
        batches = self.data.train_dataloader()
        check_validation_interval(trainer, batches)
        if trainer.max_steps == -1 and trainer.max_epochs in (None, -1):  # only time ends the run
            self.task.optimization.configure(self.task.parameters(), lambda interval: math.inf)
        if trainer.num_devices > 1:
            _check_sharing(config.data, batches)
        if rank:  # the same weights, but masks and samples of its own
            seed = np.random.SeedSequence([config.seed, rank]).generate_state(1)[0]
            seed_everything(int(seed), verbose=False)

    def run(self) -> None:
        trainer, checkpoints = self.trainer, self.checkpoints
        with checkpoints.signals.deferred():
            trainer.fit(self.task, datamodule=self.data)
            if checkpoints.validated_step != trainer.global_step and trainer.limit_val_batches:
                trainer.validate(self.task, datamodule=self.data, verbose=False)
            checkpoints.finish()


def _check_sharing(spec: dict[str, Any], batches: Any) -> None:
    if not isinstance(batches, Batches):
        raise ConfigError(
            f"trainer.devices: data of the type {spec['type']} cannot be shared among devices; "
            "its batches must be rnnlab.data.batches.ExampleBatches"
        )
    for key, path in data_files(spec).items():
        if is_stream(path):
            raise ConfigError(f"{key}: each of several devices reads it, so it cannot be a pipe")


def _early_stopping(config: Config) -> list[Callback]:
    if config.early_stopping is None:
        return []
    fixed = {"monitor": "val/loss", "mode": "min", "check_on_train_epoch_end": False}
    return [construct(EarlyStopping, config.early_stopping, "early_stopping", **fixed)]
