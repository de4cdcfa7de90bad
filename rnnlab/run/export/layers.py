"""The forms of a model of which nothing is known but an example of its input."""

from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from rnnlab import nn
from rnnlab.nn.parts import Container
from rnnlab.registry import ConfigError, blame
from rnnlab.run.export.forms import Export, is_sparse, layer_run, sequence_forms
from rnnlab.run.export.inputs import ROWS, SEQUENCE, Input, describe, padding


def layer_forms(model: Module, args: tuple[Any, ...], masked: bool) -> Export:
    with blame("the model does not take the example"):
        nn.run_layer(model, *args)
    examples = tree_leaves(args, is_leaf=is_sparse)
    if not all(isinstance(value, Tensor | nn.SparseRows) for value in examples):
        raise ConfigError("the example must consist of tensors or SparseRows")
    if masked and not nn.holds_recurrence(model):
        raise ConfigError("mask: only a model with recurrence takes one")
    names = getattr(model, "input_names", ())
    if len(names) != len(examples):
        names = [f"input.{number}" for number in range(len(examples))]
        names = names if len(examples) > 1 else ["" if is_sparse(examples[0]) else "input"]
    inputs: list[Input] = [
        describe(name, value, _axes(model, value))
        for name, value in zip(names, examples, strict=True)
    ]
    inputs += [padding(inputs[0].axes)] if masked else []
    return sequence_forms(model, inputs, layer_run(model, inputs, "output", args))


def _axes(model: Module, example: Any) -> tuple[str, ...]:
    """Those that the first layer which knows of time takes."""
    blocks = (module for module in model.modules() if not isinstance(module, Container))
    first = next((m for m in blocks if nn.holds_recurrence(m) or hasattr(m, "input_format")), None)
    if first is None and is_sparse(example):
        return SEQUENCE if len(example.shape) == 2 else ROWS
    if first is None or isinstance(first, nn.RecurrentDecoder) or len(example.shape) < 2:
        return ROWS
    batch_first = getattr(first, "batch_first", getattr(first, "input_format", None) == "bnf")
    return SEQUENCE[::-1] if batch_first else SEQUENCE
