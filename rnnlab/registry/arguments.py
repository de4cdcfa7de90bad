"""Checking a config's keys and values against the constructor that they are for."""

from annotationlib import Format, get_annotations
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from inspect import Parameter
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import torch

from rnnlab.nn.signature import signature
from rnnlab.registry.catalogue import Kind, lookup, names
from rnnlab.registry.errors import ConfigError, UnknownTypeError, blame, suggest

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a file's path",
    NoneType: "null",
}
# The type and the default of each key.
_PUBLIC_SET_KEYS = {"dataset": (str | None, None), "folder": (Path | None, None)}
_VECTOR_KEYS = {
    "vectors": (Path | None, None),
    "freeze_vectors": (bool, False),
    "extra_words": (int | None, None),
}


def options(cls: type) -> dict[str, Parameter]:
    """The keys that a config may give a class."""
    return _arguments(cls) | served_options(cls)


def served_options(cls: type) -> dict[str, Parameter]:
    """The keys that rnnlab serves on behalf of a data type, which never sees them.

    One with a `train` gets public sets, and one that declares a `vocabulary` gets word vectors,
    unless it has its own use for one of their keys.
    """
    if getattr(cls, "registry_kind", None) != "data":
        return {}
    own = _arguments(cls)
    declared = (vars(c) | get_annotations(c, format=Format.FORWARDREF) for c in cls.__mro__)
    has_words = any("vocabulary" in names for names in declared)
    groups: list[Any] = [_PUBLIC_SET_KEYS] * ("train" in own) + [_VECTOR_KEYS] * has_words
    return {
        name: Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        for keys in groups
        if own.keys().isdisjoint(keys)
        for name, (annotation, default) in keys.items()
    }


def take_served(spec: dict[str, Any], holder: type) -> Any:
    """Move some served keys of a data section into the class that has those arguments."""
    keys = served_options(resolve_type(spec, "data", "data")).keys() & _arguments(holder)
    return construct(holder, {key: spec.pop(key) for key in keys & spec.keys()}, "data")


@cache
def _arguments(cls: type) -> dict[str, Parameter]:
    """The named arguments of a constructor, with those that `**kwargs` hands on to a base."""
    found: dict[str, Parameter] = {}
    for constructor in _constructors(cls):
        hints = {}
        with suppress(TypeError):  # text that only type checkers can evaluate
            hints = get_type_hints(constructor, format=Format.FORWARDREF)
        for name, parameter in list(signature(constructor).parameters.items())[1:]:
            if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                found.setdefault(name, parameter.replace(annotation=hints.get(name, Any)))
    return found


def resolve_type(spec: Any, kind: Kind, path: str) -> type:
    """The class that the mapping `spec` names with `type:`."""
    if not isinstance(spec, Mapping):
        raise ConfigError(f"{path}: expected a mapping with a `type`, got {spec!r}")
    if "type" not in spec:
        raise ConfigError(f"{path}: `type` is missing. Choose from: {', '.join(names(kind))}.")
    try:
        return lookup(str(spec["type"]), kind)
    except UnknownTypeError as error:
        raise UnknownTypeError(f"{path}.type: {error}") from None


def create(spec: Any, kind: Kind, path: str, **supplied: Any) -> Any:
    """Build `type:` from the other keys of `spec` and from the arguments that rnnlab supplies."""
    cls = resolve_type(spec, kind, path)
    return construct(cls, {k: v for k, v in spec.items() if k != "type"}, path, **supplied)


def construct(cls: type, given: Any, path: str, /, **supplied: Any) -> Any:
    """Call `cls` with the user's arguments, checked, and with those that rnnlab supplies."""
    if not isinstance(given, Mapping):
        raise ConfigError(f"{path}: expected a mapping, got {given!r}")
    for key in given.keys() & supplied.keys():
        raise ConfigError(f"{path}.{key}: rnnlab sets this itself")
    parameters = {name: p for name, p in options(cls).items() if name not in supplied}
    check_arguments(cls, given, path, parameters)
    for name, parameter in parameters.items():
        if name in given:
            _check_value(given[name], parameter.annotation, _join(path, name))
        elif parameter.default is Parameter.empty:
            raise ConfigError(f"{_join(path, name)}: this key is required")
    with blame(path):
        return cls(**given, **supplied)


def check_arguments(
    cls: type, keys: Iterable[str], path: str, valid: Collection[str] | None = None
) -> None:
    """Refuse a key that the constructor does not take; `valid` narrows those that it does."""
    if not any(map(_takes_any_key, _constructors(cls)[-1:])):
        check_keys(keys, options(cls) if valid is None else valid, path)


def check_keys(keys: Iterable[str], valid: Collection[str], path: str) -> None:
    """Refuse the first of `keys` that is not valid, and name the nearest that is."""
    for key in keys:
        if key not in valid:
            raise ConfigError(f"{_join(path, key)}: unknown key. {suggest(key, valid)}")


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _constructors(cls: type) -> list[Any]:
    """The class's `__init__`, then those of its bases as far as `**kwargs` reaches."""
    chain = []
    for base in cls.__mro__:
        if base in (torch.nn.Module, object):
            break
        if constructor := vars(base).get("__init__"):
            chain.append(constructor)
            if not _takes_any_key(constructor):
                break
    return chain


@cache
def _takes_any_key(constructor: Any) -> bool:
    parameters = signature(constructor).parameters.values()
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters)


def _check_value(value: Any, annotation: Any, path: str) -> None:
    forms = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    form = next((form for form in forms if _fits(value, form)), None)
    if form is None:
        choices = [str(c) for form in forms if get_origin(form) is Literal for c in get_args(form)]
        if choices and isinstance(value, str):
            raise ConfigError(f"{path}: unknown value {value!r}. {suggest(value, choices)}")
        expected = " or ".join(dict.fromkeys(map(_describe, forms)))
        got = f"a {type(value).__name__}" if isinstance(value, torch.nn.Module) else repr(value)
        raise ConfigError(f"{path}: expected {expected}, got {got}")
    if path.endswith("_size") and isinstance(value, int) and value < 1:
        raise ConfigError(f"{path}: a size must be at least 1, got {value}")
    if get_origin(form) in (dict, Mapping) and get_args(form):
        for key, item in value.items():
            _check_value(item, get_args(form)[1], f"{path}.{key}")


def _fits(value: Any, form: Any) -> bool:
    """Whether a value from YAML can stand for an annotation. An unfamiliar one admits anything."""
    origin = get_origin(form) or form
    if origin is Literal:
        return value in get_args(form)
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    if origin is Path:
        return isinstance(value, str | Path)
    if origin in (list, tuple, Sequence, Iterable):
        return isinstance(value, list | tuple)
    if origin in (bool, str, NoneType, dict, Mapping, torch.Tensor) or _is_module(origin):
        return isinstance(value, origin)
    return True


def _describe(form: Any) -> str:
    origin = get_origin(form) or form
    if origin is Literal:
        return " or ".join(map(repr, get_args(form)))
    if _is_module(origin):
        return f"a mapping whose `type` is a {origin.__name__}"
    if origin is torch.Tensor:
        return _WORDS[float]
    return _WORDS.get(origin, "a mapping" if origin in (dict, Mapping) else "a list")


def _is_module(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, torch.nn.Module)
