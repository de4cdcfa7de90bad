"""From a config to a task and its data."""

from collections.abc import Collection
from typing import Any, cast

from pytorch_lightning import seed_everything

from rnnlab import nn
from rnnlab.data import DataModule, Split
from rnnlab.data.public import with_public_files
from rnnlab.registry import build_model, create, resolve_type
from rnnlab.run.config import Config
from rnnlab.tasks import Optimization, Task


def prepare(config: Config, fitted: dict[str, Any] | None = None) -> tuple[Task, DataModule]:
    """Seed, read the data and build the untrained task."""
    seed_everything(config.seed, verbose=False)
    task, data = assemble(config, ("train", "val", "test"), fitted)
    task.optimization.check(task.model)
    return task, data


def assemble(
    config: Config, splits: Collection[Split], fitted: dict[str, Any] | None = None
) -> tuple[Task, DataModule]:
    """Read `splits` and build the task. `fitted` is the data's state in a checkpoint."""
    data = create(with_public_files(config.data, splits), "data", "data")
    data.seed = config.seed
    if fitted is not None:
        data.load_state_dict(fitted)
    data.read(splits)
    task_class = cast(type[Task], resolve_type(config.task, "task", "task"))
    model = build_model(config.model, task_class.sizes(data))
    if config.backend != "auto":  # which leaves a layer the back end that it names itself
        nn.set_backend(model, config.backend)
    task = create(config.task, "task", "task", model=model, data=data)
    task.optimization = Optimization(config.optimizer, config.scheduler)
    if config.trainer.get("precision") in (64, "64", "64-true"):
        task.double()
    return task, data
