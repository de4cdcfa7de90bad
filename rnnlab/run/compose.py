"""From an experiment and a command line to a resolved config."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch.utils._pytree import tree_map_only

from rnnlab.registry import (
    ConfigError,
    blame,
    check_keys,
    construct,
    load_plugin,
    resolve_type,
)
from rnnlab.run.config import Config, path_options
from rnnlab.run.folder import Destination
from rnnlab.run.merge import Merger
from rnnlab.run.overrides import escape_interpolations, is_about_sweep, parse_overrides
from rnnlab.run.sources import CONF, Files, Layer, find_experiment

_KEYS = [field.name for field in fields(Config)]
_SEARCH = "search"  # a sweep's section, which is no part of any run's config


class Experiment:
    """An experiment with its overrides, merged. `job` is its number in a sweep."""

    def __init__(self, name: str | Files, words: Sequence[str] = (), job: int = 0) -> None:
        files = name if isinstance(name, Files) else Files(str(find_experiment(name)))
        self.file = Path(files.path)
        self._merger = Merger()
        layers, overrides, self._hydra = _load(files, parse_overrides(words))
        label = ",".join(sorted(word for word in words if not is_about_sweep(word)))
        self._hydra["job"] |= {"name": self.file.stem, "num": job, "id": str(job)}
        self._hydra["job"]["override_dirname"] = escape_interpolations(label)
        previous = ""
        for source, content in layers:
            starts_model = source.startswith("model/") and not previous.startswith("model/")
            if starts_model and "model" in self._merger.tree:
                self._merger.remove(("model",))  # two models never blend
            self._merger.add_layer(content)
            previous = source
        self._merger.add_overrides(overrides)

    def config(self) -> Config:
        """The resolved config. Its plugins are run, since they define some of its types."""
        tree = _resolve(self._root())
        unresolved = str(self._merger.tree)
        for key in [key for key in tree if key not in _KEYS]:
            if re.search(rf"\$\{{{re.escape(key)}[.}}\[]", unresolved):
                del tree[key]  # a variable of the user's, which has done its work
        return _finish(self._merger, tree, self.file.parent)

    def value(self, key: str, resolve: bool = True) -> Any:
        """What one dotted key holds, or None. No plugin is run, and no type is imported."""
        tree: Any = {**self._merger.tree, "hydra": self._hydra}
        for name in key.split("."):
            tree = tree.get(name) if isinstance(tree, dict) else tree
        if not resolve or "${" not in str(tree):
            return tree
        with _interpolating():
            node = OmegaConf.select(self._root(), key)
            return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node

    def plugins(self) -> list[str]:
        return _locate_plugins(self.value("plugins"), self.file.parent)

    def training(self) -> dict[str, Any]:
        """All that decides what is trained, before interpolation."""
        return {key: value for key, value in self._merger.tree.items() if key != _SEARCH}

    def destination(self, key: str) -> Destination:
        """The folder that `hydra.run.dir`, `hydra.sweep.dir` or `hydra.sweep.subdir` names."""
        key = f"hydra.{key}"
        with blame(key):
            timed = "${now:" in str(self.value(key, resolve=False))
            return Destination(Path(str(self.value(key))).expanduser(), key, timed)

    def _root(self) -> DictConfig:
        with _interpolating():
            root = OmegaConf.create({**self._merger.tree, "hydra": self._hydra})
        HydraConfig.instance().cfg = cast(Any, root)  # for `${hydra:...}`
        return root


def _load(files: Files, overrides: list[Override]) -> tuple[list[Layer], list[Override], Any]:
    """The layers, the overrides to lay over them, and the `hydra` settings."""
    for_hydra: list[str] = []
    choices: list[Override] = []  # such as model=gru
    values: list[Override] = []
    for override in overrides:
        key = override.key_or_group
        is_name = isinstance(override.value(), str) and not override.is_delete()
        if key in (*_KEYS, _SEARCH):
            (choices if is_name and (CONF / key).is_dir() else values).append(override)
        elif override.is_hydra_override() or files.is_group(key):
            for_hydra.append(str(override.input_line))
        else:
            values.append(override)
    layers, hydra = files.experiment(for_hydra)
    # Hydra would put these under the experiment, whose own keys would then hide them.
    for choice in choices:
        layers += files.option(choice.key_or_group, str(choice.value()))
    return layers, values, hydra


def revise(config: dict[str, Any], words: Sequence[str]) -> Config:
    """A stored config with overrides. Only the plugins that the overrides name are run."""
    merger = Merger()
    merger.add_layer(tree_map_only(str, escape_interpolations, config) | {"plugins": []})
    merger.add_overrides(parse_overrides(words))
    with _interpolating():
        root = OmegaConf.create(merger.tree)
    return _finish(merger, _resolve(root), Path.cwd())


def to_yaml(config: Config) -> str:
    """The config as an experiment file that gives this same config."""
    return OmegaConf.to_yaml(tree_map_only(str, escape_interpolations, asdict(config)))


def _resolve(root: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(root, [str(key) for key in root if key not in ("hydra", _SEARCH)])
    with _interpolating():
        tree = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    return cast(dict[str, Any], tree)


@contextmanager
def _interpolating() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def _finish(merger: Merger, tree: dict[str, Any], home: Path) -> Config:
    """Run the plugins, settle the merge, and make paths absolute so that they work anywhere."""
    check_keys(tree, _KEYS, "")
    tree["plugins"] = _locate_plugins(tree.get("plugins"), home)
    for plugin in tree["plugins"]:
        load_plugin(plugin)
    config = construct(Config, merger.settle(tree), "")
    for key in path_options(resolve_type(config.data, "data", "data")):
        if isinstance(config.data.get(key), str):
            config.data[key] = _locate(config.data[key], home)
    return config


def _locate_plugins(plugins: Any, home: Path) -> list[str]:
    plugins = plugins or []
    return [_locate(name, home) for name in (plugins if isinstance(plugins, list) else [plugins])]


def _locate(name: Any, home: Path) -> str:
    """A file in the working folder, or else beside the experiment."""
    with blame(str(name)):
        path = Path(str(name)).expanduser()
        beside = not path.exists() and (home / path).exists()
    return str((home / path if beside else path).absolute())
