"""Lets Triton's interpreter run generated loops on CPU tensors."""

from dataclasses import replace

import numpy as np
import pytest

from rnnlab.compiler import target

LIBDEVICE = {
    "atan": np.arctan,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "pow": np.power,
    "rint": np.rint,
    "tanh": np.tanh,
}


def use_interpreter(monkeypatch):
    if not pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("Triton is compiling for a GPU in this process")
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    monkeypatch.setattr(target, "TRITON_DEVICES", {"cpu"})
    for name, function in LIBDEVICE.items():  # The interpreter has no libdevice.
        monkeypatch.setattr(libdevice, name, _from_numpy(function, interpreter))
    monkeypatch.setattr(interpreter.ScanOps, "generic_scan", _scan_by_doubling)
    monkeypatch.setattr(interpreter, "_patch_lang", _patching_once(interpreter))
    # Outside debugging it computes checks and drops them.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))


def _from_numpy(function, interpreter):
    def call(*tensors):
        like = max(tensors, key=lambda tensor: len(tensor.shape))
        data = function(*(tensor.handle.data for tensor in tensors))
        return interpreter.tl.tensor(interpreter.TensorHandle(data, like.dtype), like.type)

    return call


def _scan_by_doubling(self, tensors):
    """The interpreter's own goes value by value: slowly, and in an order that no card takes."""
    assert self.axis == 0
    arrays, dtype, shift = [tensor.handle.data for tensor in tensors], tensors[0].dtype, 1
    while shift < len(arrays[0]):
        operands = [np.roll(array, shift, 0) for array in arrays] + arrays
        results = self.combine_fn.fn(*(self.to_tensor(array, dtype) for array in operands))
        pairs = zip(arrays, results, strict=True)
        arrays = [np.concatenate([old[:shift], new.handle.data[shift:]]) for old, new in pairs]
        shift *= 2
    return [self.to_tensor(array, dtype) for array in arrays]


def _patching_once(interpreter):
    """It patches Triton anew for each launch and each call of a function: most of its time."""
    patch, done = interpreter._patch_lang, set()

    def patch_once(function):
        if (module := function.__module__.partition(".")[0] == "triton") not in done:
            done.add(module)
            patch(function)
            # Triton 3.6's own fails with NumPy 2.4, in a `range` with bounds from the launch.
            interpreter.tl.tensor.__index__ = lambda self: int(self.handle.data.item())
        return interpreter._LangPatchScope()

    return patch_once
