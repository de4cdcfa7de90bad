"""One run, from its config to its scores."""

import json
import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from pytorch_lightning.callbacks import Callback, EarlyStopping
from pytorch_lightning.utilities import move_data_to_device

from rnnlab.registry import construct, load_plugin
from rnnlab.run.assemble import prepare
from rnnlab.run.checkpoint import Checkpoints, read_checkpoint
from rnnlab.run.compose import revise, to_yaml
from rnnlab.run.config import Config
from rnnlab.run.environment import describe_environment
from rnnlab.run.explain import explain_loops, first_inputs, record_calls
from rnnlab.run.folder import (
    CHECKPOINTS,
    CONFIG,
    ENVIRONMENT,
    FIGURES,
    METRICS,
    STATUS,
    Destination,
    write_json,
)
from rnnlab.run.monitor import Monitor
from rnnlab.run.trainer import check_validation_interval, lightning, logged_scores, make_trainer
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
    """Check everything, and only then claim a folder, train, and score the best checkpoint."""
    task, data = prepare(config)
    checkpoints, monitor = Checkpoints(config, data), Monitor(config)
    own = [checkpoints, monitor, *_early_stopping(config)]
    trainer = make_trainer(config.trainer, [*own, *callbacks])
    check_validation_interval(trainer, data.train_dataloader())
    if trainer.max_steps == -1 and trainer.max_epochs in (None, -1):  # only time ends the run
        task.optimization.configure(task.parameters(), lambda interval: math.inf)
    device = trainer.strategy.root_device
    inputs = move_data_to_device(first_inputs(task, data), device)
    loops = explain_loops(record_calls(task.to(device).model, inputs))

    folder = checkpoints.folder = destination.claim(CONFIG)
    (folder / CONFIG).write_text(to_yaml(config), encoding="utf-8")
    write_json(folder / ENVIRONMENT, describe_environment(device, loops))
    log.info("run: %s", folder)
    log.info("%s", data.describe())
    parameters, start = sum(p.numel() for p in task.parameters()), perf_counter()
    log.info("parameters: %s", f"{parameters:,}")
    status = {"parameters": parameters, "seconds": 0.0, "step": 0, "finished": False}
    write_json(folder / STATUS, status)
    for path, loop in loops.items():
        log.info("%s: %s (%s)", path, loop.backend, loop.reason)

    monitor.open(folder)
    try:
        trainer.fit(task, datamodule=data)
        if checkpoints.validated_step != trainer.global_step:  # it stopped between validations
            if trainer.limit_val_batches:
                trainer.validate(task, datamodule=data, verbose=False)
            else:
                checkpoints.save(trainer, {})
        best = read_checkpoint(folder)
        task.load_state_dict(best["state_dict"])
        if "test" in data.batches:
            trainer.test(task, datamodule=data, verbose=False)
        metrics = best["scores"] | logged_scores(trainer, "test")
        if type(task).figures is not Task.figures:
            if "test" not in data.batches:  # by a trainer of its own, which saves nothing
                make_trainer(config.trainer).validate(task, datamodule=data, verbose=False)
            monitor.write_figures(task.figures(), folder / FIGURES, best["global_step"])
        status |= {"seconds": perf_counter() - start, "step": trainer.global_step}
        write_json(folder / STATUS, status | {"finished": True})
        write_json(folder / METRICS, metrics)
        sample = task.eval().sample(config.seed)
        monitor.write_result(metrics, sample, best["global_step"])
    finally:
        monitor.close()
    return Result(folder, best["global_step"], metrics, sample)


def resume(
    folder: str | Path, callbacks: Sequence[Callback] = (), plugins: Sequence[str | Path] = ()
) -> Result:
    """Finish the run in `folder`."""
    folder = Path(folder)
    checkpoint = read_checkpoint(folder)
    if (folder / METRICS).exists():
        metrics = json.loads((folder / METRICS).read_bytes())
        return Result(folder, checkpoint["global_step"], metrics, None)
    for plugin in plugins:
        load_plugin(plugin)
    config = revise(checkpoint["config"], ())
    shutil.rmtree(folder / CHECKPOINTS)
    (folder / CONFIG).unlink()
    return train(config, Destination(folder, "hydra.run.dir"), callbacks)


def _early_stopping(config: Config) -> list[Callback]:
    if config.early_stopping is None:
        return []
    fixed = {"monitor": "val/loss", "mode": "min", "check_on_train_epoch_end": False}
    return [construct(EarlyStopping, config.early_stopping, "early_stopping", **fixed)]
