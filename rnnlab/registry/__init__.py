"""From names to classes, and from configs to objects with their keys checked and sizes inferred."""

from rnnlab.registry.arguments import (
    check_arguments,
    check_keys,
    construct,
    create,
    options,
    resolve_type,
    served_options,
    take_served,
)
from rnnlab.registry.catalogue import KINDS, Kind, lookup, names, register, user_types
from rnnlab.registry.errors import ConfigError, UnknownTypeError, blame, suggest
from rnnlab.registry.model import COMMON_KEYS, Sizes, build_model, is_block
from rnnlab.registry.plugins import load_plugin

__all__ = [
    "COMMON_KEYS",
    "KINDS",
    "ConfigError",
    "Kind",
    "Sizes",
    "UnknownTypeError",
    "blame",
    "build_model",
    "check_arguments",
    "check_keys",
    "construct",
    "create",
    "is_block",
    "load_plugin",
    "lookup",
    "names",
    "options",
    "register",
    "resolve_type",
    "served_options",
    "suggest",
    "take_served",
    "user_types",
]
