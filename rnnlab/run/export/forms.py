"""What goes into one ONNX file: a model over whole sequences, or one step of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map, tree_structure

from rnnlab import nn
from rnnlab.run.export.inputs import ROWS, Input, Mask, State

# Relative to a tensor's largest value. A fault shows as an error near one, and a trained model
# may amplify float32's rounding some hundred times.
TOLERANCE = 1e-3

Run = Callable[[Sequence[Any], Any], tuple[dict[str, Tensor], Any]]
"""`run(a value for each input, state) -> (outputs by name, next state)`."""


@dataclass(frozen=True)
class Form:
    """`run` takes a value for each of `inputs`, and gives tensors by name, using `model`."""

    model: Module
    inputs: Sequence[Input]
    run: Callable[[Sequence[Any]], dict[str, Tensor]]
    about: str
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """More to say of an input or an output, by its name."""

    def ports(self) -> dict[str, tuple[tuple[str, ...], str]]:
        return {name: port for item in self.inputs for name, port in item.ports().items()}


@dataclass(frozen=True)
class Export:
    forms: dict[str, Form]
    """By what follows the file's stem: nothing for the main file, or such as `.step`."""
    no_step: str | None = None
    """Why a model of sequences has no single-step form."""


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return torch.inf
    actual, expected = actual.double(), expected.double()
    differs = (actual != expected) & ~(actual.isnan() & expected.isnan())
    if not differs.any():
        return 0.0
    scale = max(float(expected.nan_to_num(0, 0, 0).abs().max()), 1e-3)
    return float((actual - expected)[differs].abs().nan_to_num(torch.inf).max()) / scale


def named_leaves(name: str, tree: Any) -> dict[str, Tensor]:
    """A tree's tensors, under names such as `state.rnn.0.hidden`."""

    def word(key: Any) -> str:
        return str(next(getattr(key, a) for a in ("name", "key", "idx") if hasattr(key, a)))

    leaves, _ = tree_flatten_with_path(tree)
    return {".".join([name, *map(word, path)]): leaf for path, leaf in leaves if leaf is not None}


def tensors_of(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if leaf is not None]


def with_tensors(like: Any, tensors: Sequence[Tensor]) -> Any:
    """The reverse of `tensors_of`."""
    rest = iter(tensors)
    return tree_map(lambda leaf: None if leaf is None else next(rest), like)


def state_inputs(state: Any, about: str) -> list[Input]:
    leaves = named_leaves("state", state).items()
    return [State(name, leaf, ROWS, about.format(name=name)) for name, leaf in leaves]


def layer_run(model: Module, inputs: Sequence[Input], output: str, like: Any = None) -> Run:
    """Calls `model` as containers do. `like` has the structure of its arguments, if they nest."""
    masked = isinstance(inputs[-1], Mask)

    def run(values: Sequence[Any], state: Any) -> tuple[dict[str, Tensor], Any]:
        args, mask = (values[:-1], values[-1]) if masked else (values, None)
        if like is not None:
            args = tree_structure(like, is_leaf=is_sparse).unflatten(args)
        y, state = nn.run_layer(model, *args, state=state, mask=mask)
        return named_leaves(output, y), state

    return run


def is_sparse(value: Any) -> bool:
    return isinstance(value, nn.SparseRows)


def sequence_forms(model: Module, inputs: Sequence[Input], run: Run) -> Export:
    """The model over whole inputs and, if it has one, its single step."""
    whole = Form(model, inputs, lambda values: run(values, None)[0], "The whole model.")
    if not nn.holds_recurrence(model) or not all("time" in item.axes for item in inputs):
        return Export({"": whole})
    for path, module in model.named_modules(prefix="model"):
        if isinstance(module, nn.Bidirectional):
            return Export({"": whole}, f"{path} is bidirectional, so it needs the whole sequence")
    step = _step_form(model, inputs, run)
    if step is None:
        blocks = model.named_modules(prefix="model")
        path = next((path for path, m in blocks if getattr(m, "reads_ahead", False)), "the model")
        return Export({"": whole}, f"step by step, {path} gives other results than on the whole")

    def with_state(values: Sequence[Any]) -> dict[str, Tensor]:
        outputs, state = run(values, None)
        return outputs | named_leaves("next_state", state)

    about = "Whole sequences, from the initial state."
    return Export({"": replace(whole, run=with_state, about=about), ".step": step})


def _step_form(model: Module, inputs: Sequence[Input], run: Run) -> Form | None:
    """None unless steps add up to the whole, which only trying can tell of a user's layers."""
    steps, batch = 5, 3

    def draw(time: int) -> list[Any]:
        values = (item.draw({"time": time, "batch": batch}) for item in inputs)
        return [v | True if isinstance(i, Mask) else v for i, v in zip(inputs, values, strict=True)]

    pieces = [draw(1) for _ in range(steps)]
    try:
        expected, final = run([_join(*parts) for parts in zip(inputs, *pieces, strict=True)], None)
        first, state = run(pieces[0], None)
        results = [first]
        for piece in pieces[1:]:
            outputs, state = run(piece, state)
            results.append(outputs)
    except Exception:  # such as a filter wider than one step
        return None
    time_axes = {name: _growing_axis(first[name], expected[name]) for name in first}
    for name, axis in time_axes.items():
        parts = [outputs[name] for outputs in results]
        actual = parts[-1] if axis is None else torch.cat(parts, axis)
        if relative_error(actual, expected[name]) > TOLERANCE:
            return None

    data = [item for item in inputs if not isinstance(item, Mask)]
    states = state_inputs(final, "Each row is `initial` at first; then next_{name}.")

    def step(values: Sequence[Any]) -> dict[str, Tensor]:
        args = [_with_time(item, value) for item, value in zip(data, values, strict=False)]
        no_mask = [None] * (len(inputs) - len(data))
        outputs, state = run([*args, *no_mask], with_tensors(final, values[len(data) :]))
        for name, axis in time_axes.items():
            outputs[name] = outputs[name] if axis is None else outputs[name].select(axis, 0)
        return outputs | named_leaves("next_state", state)

    start: Any = model
    initial = named_leaves("state", start.initial_state(1))
    return Form(
        model,
        [*map(_without_time, data), *states],
        step,
        "One step, with the state in and out.",
        {name: {"initial": _row(leaf[0])} for name, leaf in initial.items()},
    )


def _row(row: Tensor) -> Tensor:
    """One number, if that says it all."""
    first = row.flatten()[0]
    return first if (row == first).all() else row


def _growing_axis(short: Tensor, long: Tensor) -> int | None:
    sizes = enumerate(zip(short.shape, long.shape, strict=False))
    return next((axis for axis, (a, b) in sizes if a != b), None)


def _join(item: Input, *pieces: Any) -> Any:
    axis = item.axes.index("time")
    if not is_sparse(pieces[0]):
        return torch.cat(pieces, axis)
    joined = nn.SparseRows.stack([piece.flatten() for piece in pieces])
    return joined.transpose(0, 1) if axis else joined


def _with_time(item: Input, value: Any) -> Any:
    axis = item.axes.index("time")
    if is_sparse(value):
        return replace(value, sizes=value.sizes.unsqueeze(axis))
    return value.unsqueeze(axis)


def _without_time(item: Input) -> Input:
    example = item.example if is_sparse(item.example) else item.example.flatten(0, 1)
    return replace(item, example=example, axes=ROWS)
