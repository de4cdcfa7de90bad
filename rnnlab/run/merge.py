"""Merging the layers of a config: base, groups, experiment, command line.

Mappings merge key by key, as in Hydra. That alone could build the wrong model, so three rules are
added: a new `type` drops the inherited keys that it lacks, `null` removes a part, and a part added
to an ordered container must say where it goes.
"""

import logging
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.types import Override

from rnnlab import nn
from rnnlab.registry import (
    COMMON_KEYS,
    ConfigError,
    Kind,
    check_arguments,
    is_block,
    options,
    resolve_type,
    suggest,
)

log = logging.getLogger(__name__)

Keys = tuple[str, ...]

_SECTIONS: dict[str, Kind] = {
    "model": "block",
    "data": "data",
    "task": "task",
    "optimizer": "optimizer",
    "scheduler": "scheduler",
}
_ORDERED = (nn.Sequential, nn.MultiRNNCell)


class Merger:
    """A config being merged, and what must be remembered about where its keys came from."""

    def __init__(self) -> None:
        self.tree: dict[str, Any] = {}
        self._added: set[Keys] = set()  # put into an earlier layer's mapping, with no place given
        self._outdated: set[Keys] = set()  # written for a `type` that has since changed

    def add_layer(self, layer: dict[str, Any]) -> None:
        self._merge(self.tree, layer, ())
        self._place_parts(self.tree.get("model"), ("model",))

    def add_overrides(self, overrides: Iterable[Override]) -> None:
        """Apply the command line, on which no key counts as inherited from another."""
        written = set()
        for override in overrides:
            keys = tuple(override.key_or_group.split("."))
            if override.is_delete():
                self.remove(keys)
                continue
            layer: Any = override.value()
            for key in reversed(keys):
                layer = {key: layer}
            self._merge(self.tree, layer, ())
            written |= {keys[:length] for length in range(len(keys) + 1)}
        self._outdated -= written
        self._place_parts(self.tree.get("model"), ("model",))

    def remove(self, keys: Keys) -> None:
        parent = node = self.tree
        for depth, key in enumerate(keys):
            known = node if isinstance(node, dict) else {}
            if key not in known:
                path = ".".join(keys[: depth + 1])
                raise ConfigError(f"{path}: no such key to delete. {suggest(key, known)}")
            parent, node = node, node[key]
        del parent[keys[-1]]
        self._added = {path for path in self._added if path[: len(keys)] != keys}
        self._outdated = {path for path in self._outdated if path[: len(keys)] != keys}

    def settle(self, tree: dict[str, Any]) -> dict[str, Any]:
        """Finish `tree`, which is this merger's after interpolation. Plugins must be loaded."""
        return tree | {
            section: self._settle_block(tree[section], kind, (section,))
            for section, kind in _SECTIONS.items()
            if tree.get(section) is not None
        }

    def _merge(self, base: Any, layer: dict[str, Any], path: Keys) -> None:
        if isinstance(base, list):
            indices = [str(index) for index in range(len(base))]
            for key, value in layer.items():
                if key not in indices:
                    raise ConfigError(f"{'.'.join(path)}: this list has no item {key!r}")
                base[int(key)] = value
            return
        _check_names(layer, path)
        if is_block(base) and layer.get("type", base["type"]) != base["type"]:
            self._outdated |= {(*path, key) for key in base}
        for key, value in layer.items():
            self._outdated.discard((*path, key))
            if key not in base:
                self._added.add((*path, key))
            elif value is None:
                self._added.discard((*path, key))
            if isinstance(value, dict) and isinstance(base.get(key), dict | list):
                self._merge(base[key], value, (*path, key))
            else:
                base[key] = value

    def _place_parts(self, node: Any, path: Keys) -> None:
        if not isinstance(node, dict):
            return
        if not is_block(node):
            self._added -= {(*path, name) for name in _arrange(node, path)}
        for key, value in node.items():
            self._place_parts(value, (*path, key))

    def _settle_block(self, spec: Any, kind: Kind, path: Keys) -> dict[str, Any]:
        cls = resolve_type(spec, kind, ".".join(path))
        valid = {"type", *COMMON_KEYS, *options(cls)}
        dropped = [key for key in spec if (*path, key) in self._outdated and key not in valid]
        if dropped:
            message = "%s: type %s drops the inherited %s"
            log.warning(message, ".".join(path), spec["type"], ", ".join(dropped))
        settled = {key: value for key, value in spec.items() if key not in dropped}
        if kind == "block":  # Now, a misspelling need not wait for Lightning and the data.
            own = (key for key in settled if key not in ("type", *COMMON_KEYS))
            check_arguments(cls, own, ".".join(path))
        for key, value in settled.items():
            if kind == "block" and is_block(value):
                settled[key] = self._settle_block(value, kind, (*path, key))
            elif kind == "block" and isinstance(value, dict) and key not in COMMON_KEYS:
                settled[key] = self._settle_parts(value, (*path, key), issubclass(cls, _ORDERED))
        return settled

    def _settle_parts(self, parts: dict[str, Any], path: Keys, ordered: bool) -> dict[str, Any]:
        placed = [name for name in parts if (*path, name) not in self._added]
        holds_blocks = any(map(is_block, parts.values()))
        settled = {}
        for name, part in parts.items():
            where = ".".join((*path, name))
            is_new = name not in placed
            is_untyped = holds_blocks and isinstance(part, dict) and not is_block(part)
            if is_new and (part is None or is_untyped):
                advice = " A new part needs a `type`." if is_untyped else ""
                raise ConfigError(f"{where}: no such part. {suggest(name, placed)}{advice}")
            if is_new and ordered:
                raise ConfigError(
                    f"{where}: a part added to an inherited container must say `after: NAME` "
                    f"or `before: NAME`, with one of: {', '.join(placed)}"
                )
            if is_block(part):
                settled[name] = self._settle_block(part, "block", (*path, name))
            elif part is not None:
                settled[name] = part
        return settled


def _arrange(parts: dict[str, Any], path: Keys) -> list[str]:
    """Reorder `parts` as their `after` and `before` keys ask. Returns the names that moved."""
    blocks = [name for name, part in parts.items() if is_block(part)]
    moves = {
        name: (place, parts[name].pop(place))
        # In these orders, parts that name the same neighbour end up as they were written.
        for place, names in (("after", blocks[::-1]), ("before", blocks))
        for name in names
        if place in parts[name]
    }
    moved, order = list(moves), [name for name in parts if name not in moves]
    while moves:
        name = next((name for name, (_, anchor) in moves.items() if anchor in order), None)
        if name is None:
            name, (place, anchor) = moves.popitem()
            where = ".".join((*path, name, place))
            raise ConfigError(
                f"{where}: no part {anchor!r} to go {place}. {suggest(anchor, order)}"
            )
        place, anchor = moves.pop(name)
        order.insert(order.index(anchor) + (place == "after"), name)
    for name in order:
        parts[name] = parts.pop(name)
    return moved


def _check_names(mapping: dict[Any, Any], path: Keys) -> None:
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise ConfigError(
                f"{'.'.join((*path, str(key)))}: this key is not text. Put it in quotes: YAML "
                "reads on, off, yes and no as true or false, and digits as a number."
            )
        if isinstance(value, dict):
            _check_names(value, (*path, key))
