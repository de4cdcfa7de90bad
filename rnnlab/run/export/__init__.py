"""ONNX files of a model, with dynamic length and batch, checked in onnxruntime."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from rnnlab import nn
from rnnlab.registry import ConfigError
from rnnlab.run.export.files import Exported, check_ready, write
from rnnlab.run.export.layers import layer_forms

__all__ = ["Exported", "export", "export_run"]


def export(model: Module, example: Any, file: str | Path, *, mask: bool = False) -> Exported:
    """Write `model`, as it is in eval mode, to `file`; its single step to `NAME.step.onnx`; and
    what their inputs and outputs are to `NAME.json`. The model is left as it was.

    `example` is an input, or a tuple of them: tensors or `SparseRows`. Time and batch are dynamic,
    or without recurrence the batch alone. With `mask`, the file takes a mask as its last input.
    """
    path = Path(file).expanduser()
    check_ready(path)
    if any(isinstance(module, nn.Stateful) for module in model.modules()):
        raise ConfigError("an ONNX file keeps no state: export the layer inside the Stateful")
    args = example if isinstance(example, tuple) else (example,)
    args = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), args)
    model = deepcopy(model).cpu()
    with _frozen(model):
        return write(layer_forms(model, args, mask), path, {})


def export_run(run: str | Path, file: str | Path, words: Sequence[str] = ()) -> Exported:
    """The same for a trained run, with what its data was fitted to. No data file is read."""
    path = Path(file).expanduser()
    check_ready(path)
    from rnnlab.run.checkpoint import restore
    from rnnlab.run.export.tasks import task_forms

    task, data, config = restore(run, words)
    with _frozen(task):
        forms, usage = task_forms(task, data)
        about = {"task": config.task["type"], "usage": usage, "data": data.state_dict()}
        return write(forms, path, about)


@contextmanager
def _frozen(model: Module) -> Iterator[None]:
    nn.set_backend(model.eval().requires_grad_(False), "eager")
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
