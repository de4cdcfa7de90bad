"""From a config to a task and its data."""

from collections.abc import Collection
from typing import Any, cast

from pytorch_lightning import seed_everything

from rnnlab import nn
from rnnlab.data import DataModule, Split
from rnnlab.data.public import with_public_files
from rnnlab.registry import build_model, create, resolve_type, take_served
from rnnlab.run.budget import fit_budget
from rnnlab.run.config import Config
from rnnlab.run.pretrained import Pretrained
from rnnlab.run.reading import read_data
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
    is_new = fitted is None
    vectors: dict[str, Any] = {}
    section = with_public_files(config.data, splits)
    pretrained = take_served(section, Pretrained)
    task_class = cast(type[Task], resolve_type(config.task, "task", "task"))
    if is_new and pretrained.vectors is not None:
        draft = create(section, "data", "data")  # vectors add words before any split is encoded
        draft.read(["train"])
        vectors = pretrained.read(draft, build_model(config.model, task_class.sizes(draft)))
        fitted = draft.state_dict()
    data = read_data(section, config.seed, splits, fitted)
    sizes = task_class.sizes(data)
    if is_new and config.parameter_budget is not None:
        # In place, so that config.yaml and the checkpoints record the widths.
        config.model.update(fit_budget(config.model, sizes, config.parameter_budget))
    model = build_model(config.model, sizes)
    if config.backend != "auto":  # which leaves a layer the back end that it names itself
        nn.set_backend(model, config.backend)
    task = create(config.task, "task", "task", model=model, data=data)
    task.optimization = Optimization(config.optimizer, config.scheduler)
    if config.trainer.get("precision") in (64, "64", "64-true"):
        task.double()
    if pretrained.vectors is not None:  # after the task, which may tie the table to another
        pretrained.apply(vectors, data, model)
    return task, data
