"""One ONNX file: writing it, and checking it in onnxruntime against the model."""

import io
import logging
import re
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from itertools import count
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves

import rnnlab
from rnnlab.registry import ConfigError
from rnnlab.run.export.forms import TOLERANCE, Form, relative_error
from rnnlab.run.export.operators import OPSET, TRANSLATIONS
from rnnlab.run.export.trace import trace

# The batch, and any other dynamic axis. The trace is long where the model allows it, and the checks
# are short, so that they find a model which treats the two differently.
_TRACED = [(3, 257), (3, 17), (3, 5)]
_CHECKED = [(1, 1), (1, 9), (4, 1), (2, 24)]


def convert(form: Form, path: Path) -> tuple[dict[str, Any], float]:
    """Write the file. Returns its description, and its largest error against the model."""
    _, values, outputs = next(_trials(form, _TRACED))
    ports = form.ports()
    with _quietly(), _explaining():
        program: Any = torch.onnx.export(
            trace(form, values),
            input_names=list(ports),
            output_names=list(outputs),
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    model, graph = program.model, program.model.graph
    _name_axes(graph, [axes for axes, _ in ports.values()])
    ClearMetadataAndDocStringPass()(model)  # it holds this machine's paths
    model.producer_name, model.producer_version = "rnnlab", rnnlab.__version__
    program.save(path)

    def describe(value: Any) -> dict[str, Any]:
        shape = [size if isinstance(size, int) else size.value for size in value.shape]
        about = {"about": text} if (text := ports.get(value.name, ((), ""))[1]) else {}
        kind = {"dtype": value.dtype.numpy().name, "shape": shape}
        return kind | about | form.notes.get(value.name, {})

    description = {
        "about": form.about,
        "inputs": {value.name: describe(value) for value in graph.inputs},
        "outputs": {value.name: describe(value) for value in graph.outputs},
    }
    return description, _check(form, path)


def _trials(form: Form, sizes: list[tuple[int, int]]) -> Iterator[tuple[str, list[Any], Any]]:
    """Random inputs and the model's results, at those of `sizes` that the model itself takes."""
    axes = dict.fromkeys(axis for item in form.inputs for axis in item.axes if axis != "batch")
    refusals = []
    for batch, length in sizes:
        extents = {"batch": batch, **dict(zip(axes, count(length)))}
        values = [item.draw(extents) for item in form.inputs]
        try:
            outputs = form.run(deepcopy(values))  # which it may change in place
        except Exception as error:
            refusals.append(error)
        else:
            yield ", ".join(f"{axis} {size}" for axis, size in extents.items()), values, outputs
    if len(refusals) == len(sizes):
        raise ConfigError(
            f"the model cannot be exported: it must take any length and batch size: {refusals[-1]}"
        ) from refusals[-1]


def _name_axes(graph: Any, axes: list[tuple[str, ...]]) -> None:
    names = {
        size.value: name
        for value, own in zip(graph.inputs, axes, strict=True)
        for size, name in zip(value.shape, own, strict=False)
    }
    for value in (*graph.inputs, *graph.outputs):
        sizes = (s if isinstance(s, int) else names.get(s.value) for s in value.shape)
        value.shape = type(value.shape)(sizes)


def _check(form: Form, path: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with _explaining():
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    errors = []
    for size, values, expected in _trials(form, _CHECKED):
        feeds = dict(zip(form.ports(), (v.numpy() for v in tree_leaves(values)), strict=True))
        with _explaining():
            results = session.run(list(expected), feeds)
        for (name, wanted), result in zip(expected.items(), results, strict=True):
            errors.append(relative_error(torch.from_numpy(result), wanted))
            if errors[-1] > TOLERANCE:
                raise ConfigError(
                    f"the model cannot be exported: in onnxruntime, {name!r} differs from the "
                    f"model's by {errors[-1]:.2g} of its size, at {size}. A trace keeps tensor "
                    "operations alone; does the model count steps in Python, branch on a size, or "
                    "draw random numbers in eval mode?"
                )
    return max(errors)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter chatters, and prints whole graphs when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _explaining() -> Iterator[None]:
    """Boils a failure down to its first cause and the model's line that led to it."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        if isinstance(cause, GuardOnDataDependentSymNode):
            reason = "what it does depends on a tensor's values; use torch.where in place of `if`"
        elif found := re.match(r"No ONNX function found for \D*?op='([\w.]+)'", reason):
            numbers = " on complex numbers" if "complex-valued" in reason else ""
            reason = f"PyTorch has no ONNX form of {found[1]}{numbers}"
        elif "specialized it to be a constant" in str(cause):
            reason = "it fixes the length or the batch size, as a Python loop over either does"
        libraries = *sysconfig.get_paths().values(), str(Path(rnnlab.__file__).parent), "<"
        frames = traceback.extract_tb(cause.__traceback__)[1:]
        own = [frame for frame in frames if not frame.filename.startswith(libraries)]
        place = f" ({own[-1].filename}:{own[-1].lineno}: {own[-1].line})" if own else ""
        raise ConfigError(f"the model cannot be exported: {reason}{place}") from error
