"""Everything that a step can read from Python, so that a trace is never used once it is stale.

A trace freezes Python values. `Watch` walks a module's attributes, its classes' methods, and the
globals and closures that those name. Its key selects a plan, and every call checks that it holds.
"""

import enum
import logging
import random
import sys
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from operator import attrgetter, is_
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.modes import has_hooks

# Every value is checked on every call.
MAX_WATCHED = 20_000

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}
_PLAIN = frozenset({bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device})
_OPAQUE = BuiltinFunctionType, enum.Enum, logging.Logger, np.generic
_TRUSTED = frozenset({"torch", "numpy", "rnnlab", *sys.stdlib_module_names})
_ABSENT = object()
_tensor_facts = attrgetter("shape", "dtype", "device", "requires_grad")


class _Key(tuple[Any, ...]):
    """Hundreds of facts, which every call looks up: they are hashed once."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


class Watch:
    """The state of `root` now: a hashable `key`, and the `tensors` in it, in a repeatable order.

    A tensor's values are not part of the key, since a plan takes the tensors as inputs. A class
    that sets `watched = False` is not looked into.
    """

    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self.tensors: list[Tensor] = []
        self._facts: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        # The places that the walk read from: containers, attributes of objects, and arrays.
        self._containers: list[Any] = []
        self._views: list[Any] = []
        self._owners: list[Any] = []
        self._names: list[str] = []
        self._arrays: list[np.ndarray] = []
        self._visit(root)
        self.key = _Key(self._facts)
        self._objects, self._contents = self._current_objects(), self._current_contents()

    def holds(self) -> bool:
        """Whether every place still holds the same object. Far quicker than a new walk."""
        try:
            now = self._current_objects()
        except ValueError:  # A closure's variable was deleted.
            return False
        same = len(now) == len(self._objects) and all(map(is_, now, self._objects, strict=True))
        return same and self._current_contents() == self._contents

    def _current_objects(self) -> list[Any]:
        attributes = map(getattr, self._owners, self._names, repeat(_ABSENT))
        return [*attributes, *chain.from_iterable(self._views)]

    def _current_contents(self) -> list[Any]:
        return [*map(_tensor_facts, self.tensors), *map(_array_facts, self._arrays)]

    def _visit(self, value: Any) -> None:
        kind, facts = type(value), self._facts
        if len(facts) > 2 * MAX_WATCHED:
            raise CompileError(f"it holds more than {MAX_WATCHED} Python values to watch")
        if kind in _PLAIN:
            facts += kind, value
        elif id(value) in self._seen:
            facts.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            facts.append(kind)
            for part in self._parts(value):
                self._visit(part)
            facts.append(None)

    def _read(self, owner: Any, *names: str) -> list[Any]:
        values = [getattr(owner, name, _ABSENT) for name in names]
        self._owners += [owner] * len(names)
        self._names += names
        return values

    def _contents_of(self, container: Any) -> list[Any]:
        views = [container, container.values()] if isinstance(container, dict) else [container]
        self._containers.append(container)
        self._views += views
        return list(chain.from_iterable(views))

    def _parts(self, value: Any) -> Any:
        """Notes what identifies `value` itself, and returns the values inside it."""
        kind: Any = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            self._facts += describe(value)
            return ()
        if isinstance(value, nn.Module):
            return self._module_parts(value)
        if isinstance(value, dict | list | set | deque):
            return self._contents_of(value)
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, np.ndarray):
            self._arrays.append(value)
            self._facts += _array_facts(value)
            return ()
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, type):
            self._facts.append(value)
            return self._class_parts(value) if _own_classes(value) else ()
        if isinstance(value, ModuleType):
            self._facts.append(value)
            return () if _is_trusted(value.__name__) else self._read(value, *_settings(value))
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, CellType):
            with suppress(ValueError):  # A variable that has no value yet.
                return self._read(value, "cell_contents")
            return ()
        slots = getattr(kind, "__slots__", ())
        opaque = isinstance(value, _OPAQUE) or getattr(kind, "watched", True) is False
        if opaque or not (slots or hasattr(value, "__dict__")):
            self._facts.append(value if isinstance(value, Hashable) else repr(value))
            return ()
        return [*self._read(value, "__dict__", *slots), *_own_classes(kind)]

    def _module_parts(self, module: nn.Module) -> list[Any]:
        if has_hooks(module):
            raise CompileError(f"a hook on {type(module).__name__} must see every step")
        attributes = vars(module)
        self._containers.append(attributes)
        self._views += [attributes.values(), *(attributes[hooks] for hooks in _HOOKS)]
        names = [name for name in attributes if name not in _BOOKKEEPING]
        self._facts += names
        (kind,) = self._read(module, "__class__")
        return [*(attributes[name] for name in names), *_own_classes(kind)]

    def _class_parts(self, cls: type) -> list[Any]:
        self._views.append(vars(cls).values())
        names = [n for n in vars(cls) if n == "__call__" or not n.startswith(("__", "_abc_"))]
        self._read(cls, *(name for name in names if type(vars(cls)[name]) in _PLAIN))
        return [vars(cls)[name] for name in names]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        parts = self._read(function, "__code__", "__defaults__", "__kwdefaults__")
        parts += function.__closure__ or ()
        namespace = function.__globals__
        if _is_trusted(namespace.get("__name__", "")):
            return parts
        names = _names(function.__code__)
        imports = (
            f"{prefix}{n}" for n in names for prefix in ("", f"{namespace.get('__package__')}.")
        )
        owners: list[Any] = [_Globals(namespace), *filter(_is_users, map(sys.modules.get, imports))]
        for owner in owners:
            for value in self._read(owner, *(name for name in names if name in vars(owner))):
                if not isinstance(value, ModuleType):
                    parts.append(value)
                elif _is_users(value) and value not in owners:
                    owners.append(value)
        return parts


class _Globals:
    """A function's globals as attributes. They need not be those of an imported module."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def describe(tensor: Tensor) -> tuple[Any, ...]:
    """What a plan may assume of a tensor."""
    plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    if not plain:
        kind = f"{type(tensor).__name__} ({tensor.layout})"
        raise CompileError(f"generated code takes dense tensors, not a {kind}")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        raise CompileError(f"generated code computes in float32 or float64, not {tensor.dtype}")
    return _tensor_facts(tensor)


def _array_facts(array: np.ndarray) -> tuple[Any, ...]:
    return array.shape, array.dtype, hash(array.tobytes())


@contextmanager
def without_side_effects(root: nn.Module, device: torch.device) -> Iterator[None]:
    """Undoes what the body does to `root` and to random generators; then raises, if it had to."""
    before = Watch(root)
    contents = list(map(copy, before._containers))
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            yield
    finally:
        after = before if before.holds() else Watch(root)
        same_tensors = list(map(id, after.tensors)) == list(map(id, before.tensors))
        changed = after.key != before.key or not same_tensors
        if changed:
            _restore(before, contents)
        pairs: Any = zip(np.random.get_state(), numpy_state, strict=True)
        drew = random.getstate() != python_state or not all(np.array_equal(*p) for p in pairs)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    if changed:
        raise CompileError("a step changes Python state, such as a counter or a stored tensor")
    if drew:
        raise CompileError("a step draws from Python's or NumPy's generator, not from PyTorch's")


def _restore(watch: Watch, contents: list[Any]) -> None:
    for container, before in zip(watch._containers, contents, strict=True):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(before)
    for owner, name, value in zip(watch._owners, watch._names, watch._objects, strict=False):
        if value is not _ABSENT and getattr(owner, name, _ABSENT) is not value:
            setattr(owner, name, value)


def _is_users(module: Any) -> bool:
    return isinstance(module, ModuleType) and not _is_trusted(module.__name__)


def _settings(module: ModuleType) -> list[str]:
    values = vars(module).items()
    return [
        n for n, v in values if n[:2] != "__" and not callable(v) and not isinstance(v, ModuleType)
    ]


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
    """The names that `code` uses, with the strings that it might hand to `getattr`."""
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    strings = [part for part in code.co_consts if isinstance(part, str) and part.isidentifier()]
    return tuple(dict.fromkeys([*code.co_names, *inner, *strings]))
