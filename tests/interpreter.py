"""Lets Triton's interpreter run generated loops on CPU tensors."""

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
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    def from_numpy(function):
        def call(*tensors):
            like = max(tensors, key=lambda tensor: len(tensor.shape))
            data = function(*(tensor.handle.data for tensor in tensors))
            return tl.tensor(interpreter.TensorHandle(data, like.dtype), like.type)

        return call

    # The interpreter has no libdevice.
    for name, function in LIBDEVICE.items():
        monkeypatch.setattr(libdevice, name, from_numpy(function))

    # It patches Triton's modules anew at every call of a function, which is most of its time.
    patch, patched = interpreter._patch_lang, set()

    def patch_once(function):
        scope = patch(function)
        scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
        return scope

    def call_function(self, *arguments, **options):
        return self.rewrite()(*arguments, **options)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(target, "TRITON_DEVICES", {"cpu"})
