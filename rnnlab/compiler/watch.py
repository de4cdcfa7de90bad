"""Everything that a step can read from Python, so that a trace is never used once it is stale.

A trace freezes Python values. `Watch` walks a module's attributes, its classes' methods, and the
globals and closures that those name. It runs on every call, and its key selects the plan.
"""

import contextlib
import copy
import enum
import logging
import random
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.modes import has_hooks

# Watching costs about 0.3 microseconds for each value, on every call.
MAX_WATCHED = 20_000

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device})
_OPAQUE = BuiltinFunctionType, ModuleType, enum.Enum, logging.Logger, np.generic
_TRUSTED = frozenset({"torch", "numpy", "rnnlab", *sys.stdlib_module_names})
_ABSENT = object()


class Watch:
    """The state of `root` now: a hashable `key`, and the `tensors` in it, in a repeatable order.

    A tensor's values are not part of the key, since a plan takes the tensors as inputs.
    """

    def __init__(self, root: nn.Module, undo: list[Callable[[], Any]] | None = None) -> None:
        self.tensors: list[Tensor] = []
        self._facts: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._undo = undo
        self._visit(root)
        self.key = tuple(self._facts)

    def _visit(self, value: Any) -> None:
        kind, facts = type(value), self._facts
        if kind in _PLAIN:
            facts += kind, value
        elif id(value) in self._seen:
            facts.append(self._seen[id(value)][0])
        elif len(facts) > MAX_WATCHED:
            raise CompileError(f"it holds more than {MAX_WATCHED} Python values to watch")
        else:
            self._seen[id(value)] = len(self._seen), value
            facts.append(kind)
            for part in self._parts(value):
                self._visit(part)
            facts.append(None)

    def _parts(self, value: Any) -> Any:
        """Notes what identifies `value` itself, and returns the values inside it."""
        kind: Any = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._facts += describe(value)
            return ()
        if isinstance(value, nn.Module):
            attributes = vars(value)
            if has_hooks(value):
                raise CompileError(f"a hook on {kind.__name__} must see every step")
            self._remember(attributes)
            names = [name for name in attributes if name not in _BOOKKEEPING]
            self._facts += names
            return [*(attributes[name] for name in names), *_own_classes(kind)]
        if isinstance(value, dict):
            self._remember(value)
            return [*value, *value.values()]
        if isinstance(value, list | set | deque):
            self._remember(value)
            return value
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, np.ndarray):
            self._facts += value.shape, value.dtype, hash(value.tobytes())
            return ()
        if isinstance(value, FunctionType):
            self._facts.append(value.__code__)
            return self._function_parts(value)
        if isinstance(value, type):
            self._facts.append(value)
            return self._class_parts(value) if _own_classes(value) else ()
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        slots = [getattr(value, name, None) for name in getattr(kind, "__slots__", ())]
        if isinstance(value, _OPAQUE) or not (slots or hasattr(value, "__dict__")):
            self._facts.append(value if isinstance(value, Hashable) else repr(value))
            return ()
        return [getattr(value, "__dict__", None), *slots, *_own_classes(kind)]

    def _class_parts(self, cls: type) -> list[Any]:
        names = [n for n in vars(cls) if n == "__call__" or not n.startswith(("__", "_abc_"))]
        if self._undo is not None:
            self._undo += [partial(_reassign, cls, name, vars(cls)[name]) for name in names]
        return [vars(cls)[name] for name in names]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        parts = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # An empty cell.
                parts.append(cell.cell_contents)
                if self._undo is not None:
                    self._undo.append(partial(setattr, cell, "cell_contents", parts[-1]))
        if _is_trusted(function.__globals__.get("__name__", "")):
            return parts
        names = _names(function.__code__)
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for name in names:
                value = namespace.get(name, _ABSENT)
                if isinstance(value, ModuleType):
                    known = any(vars(value) is other for other in namespaces)
                    if not known and not _is_trusted(value.__name__):
                        namespaces.append(vars(value))
                elif value is not _ABSENT:
                    parts.append(value)
                    if self._undo is not None:
                        self._undo.append(partial(namespace.__setitem__, name, value))
        return parts

    def _remember(self, container: Any) -> None:
        if self._undo is not None:
            self._undo.append(partial(_refill, container, copy.copy(container)))


def describe(tensor: Tensor) -> tuple[Any, ...]:
    """What a plan may assume of a tensor."""
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    if not plain or not tensor.is_cpu:
        kind = f"{type(tensor).__name__} ({tensor.layout}) on {tensor.device}"
        raise CompileError(f"generated code takes dense CPU tensors, not a {kind}")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        raise CompileError(f"generated code computes in float32 or float64, not {tensor.dtype}")
    return tensor.shape, tensor.dtype, tensor.requires_grad


@contextlib.contextmanager
def without_side_effects(root: nn.Module) -> Iterator[None]:
    """Undoes what the body does to `root` and to random generators; then raises, if it had to."""
    undo: list[Callable[[], Any]] = []
    before = Watch(root, undo)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        after = Watch(root)
        same_tensors = list(map(id, after.tensors)) == list(map(id, before.tensors))
        changed = after.key != before.key or not same_tensors
        drew = random.getstate() != python_state or not all(
            map(np.array_equal, np.random.get_state(), numpy_state)
        )
        for restore in undo if changed else ():
            restore()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if changed:
        raise CompileError("a step changes Python state, such as a counter or a stored tensor")
    if drew:
        raise CompileError("a step draws from Python's or NumPy's generator, not from PyTorch's")


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def _reassign(cls: type, name: str, value: Any) -> None:
    if vars(cls).get(name, _ABSENT) is not value:
        setattr(cls, name, value)


@lru_cache(maxsize=1024)
def _is_trusted(module_name: str) -> bool:
    """Libraries hold caches and registries, and none of a user's settings."""
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    known = module_name.partition(".")[0] in _TRUSTED and module_name != "__main__"
    return known or "site-packages" in file or "dist-packages" in file


@lru_cache(maxsize=1024)
def _own_classes(cls: Any) -> tuple[type, ...]:
    return tuple(base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _TRUSTED)


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return (*code.co_names, *inner)
