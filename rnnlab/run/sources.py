"""Finding an experiment and, through Hydra's defaults lists, the files that it inherits from."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository, IConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.utils import setup_globals
from hydra.errors import MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rnnlab.registry import ConfigError, blame, suggest
from rnnlab.run.limits import check_file

_PACKAGE = Path(__file__).parents[1]
_HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # a wheel, or a checkout
CONF = _HOME / "conf"
EXPERIMENTS = _HOME / "experiments"

_BASE = "rnnlab"
_PRIMARY = "_experiment_"

_HYDRA_KEYS = ("mode", "run", "sweep", "launcher", "sweeper", "job", "runtime", "overrides")

version.setbase("1.3")
setup_globals()  # the resolvers, such as `${now:...}`

Layer = tuple[str, dict[str, Any]]
"""A file's name, and its share of a config."""


def experiment_files() -> dict[str, Path]:
    """By name, the experiments that come with rnnlab and those in `experiments/` here."""
    return {
        path.stem: path.absolute()
        for folder in (EXPERIMENTS, Path("experiments"))
        for path in sorted(folder.glob("*.y*ml"))
    }


def find_experiment(name: str) -> Path:
    """The file that a path or an experiment's name stands for."""
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return Path(name).expanduser().absolute()
    files = experiment_files()
    if name not in files:
        raise ConfigError(f"{name}: no such experiment. {suggest(name, files)}")
    return files[name]


def read_experiment(file: Path) -> DictConfig:
    """An experiment's YAML, with the base and itself in its defaults list if it left them out."""
    if not file.is_file():
        raise ConfigError(f"{file}: no such file")
    with blame(str(file)):
        check_file(file)
        primary = OmegaConf.load(file)
        if not isinstance(primary, DictConfig) or not primary:
            raise ValueError("the file is empty, or is not a mapping of keys to values")
        defaults = primary.get("defaults") or []
        if isinstance(defaults, str | DictConfig):
            raise ValueError("`defaults` must be a list, as in defaults: [char_lm, _self_]")
        inherits = any(isinstance(entry, str) and entry != "_self_" for entry in defaults)
        first, last = [] if inherits else [_BASE], [] if "_self_" in defaults else ["_self_"]
        primary.defaults = [*first, *defaults, *last]
    return primary


class _CheckedRepository(ConfigRepository):
    def load_config(self, config_path: str) -> ConfigResult | None:
        source = self._find_object_source(config_path, ObjectType.CONFIG)
        if source is not None and source.scheme() == "file":
            check_file(Path(source.path, source._normalize_file_name(config_path)))
        return super().load_config(config_path)


class Sources(ConfigLoaderImpl):
    """Hydra's loader, made to hand the layers back unmerged, since it would merge them blindly."""

    def __init__(self, experiment: Path) -> None:
        folders = [CONF, EXPERIMENTS]
        # The user's files come first, unless that made their `char_lm.yaml` inherit from itself.
        shadows = any((folder / f"{experiment.stem}.yaml").exists() for folder in folders)
        folders.insert(len(folders) if shadows else 0, experiment.parent)
        search_path = create_config_search_path(None)
        for folder in folders:
            search_path.prepend("rnnlab", f"file://{folder}", SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self.repository = _CheckedRepository(search_path)
        self._layers: list[Layer] = []

    def load(self, primary: Any, overrides: Sequence[str] = ()) -> tuple[list[Layer], Any]:
        """The layers of `primary` in order, and Hydra's own `hydra` settings, in plain values."""
        # By way of the store, since Hydra's file source opens no `.yml`.
        ConfigStore.instance().store(_PRIMARY, primary)
        self._layers = []
        try:
            settings = self.load_configuration(_PRIMARY, list(overrides), RunMode.RUN)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            advice = suggest(name, set(self.get_group_options(group)) - {_PRIMARY})
            if group == "hydra/launcher":
                advice += " For joblib and submitit: pip install 'rnnlab[launchers]'"
            raise ValueError(f"no {group or 'config'} named {name!r}. {advice}") from error
        except RecursionError as error:
            raise ValueError("its defaults list leads back to itself") from error
        hydra = OmegaConf.masked_copy(settings.hydra, list(_HYDRA_KEYS))
        hydra.runtime.config_sources = []  # nothing reads them, and a sweep would store them
        return self._layers, OmegaConf.to_container(hydra, enum_to_str=True)

    def _compose_config_from_defaults_list(
        self, defaults: list[ResultDefault], repo: IConfigRepository
    ) -> DictConfig:
        hydras = [d for d in defaults if str(d.config_path).startswith("hydra/")]
        settings = super()._compose_config_from_defaults_list(hydras, repo)
        for default in (d for d in defaults if d not in hydras):
            loaded = self._load_single_config(default, repo).config
            content = cast(dict[str, Any], OmegaConf.to_container(loaded))
            settings.merge_with({"hydra": content.pop("hydra", {})})
            self._layers.append((str(default.config_path), content))
        return settings


@dataclass
class Files:
    """An experiment's files, as they were when first asked about. It holds only plain values.

    A sweep keeps one, so that Hydra parses once, and later edits reach none of its trials.
    """

    path: str
    answers: dict[str, Any] = field(default_factory=dict)

    def is_group(self, key: str) -> bool:
        return "." not in key and self._ask(
            f"group {key}", lambda s: s.repository.group_exists(key)
        )

    def experiment(self, overrides: Sequence[str]) -> tuple[list[Layer], Any]:
        """Its layers and `hydra` settings, after the overrides that are Hydra's to apply."""
        file = Path(self.path)
        with blame(self.path):
            return self._ask(
                f"experiment {list(overrides)}", lambda s: s.load(read_experiment(file), overrides)
            )

    def option(self, group: str, name: str) -> list[Layer]:
        primary = {"defaults": ["_self_", {group: name}]}
        with blame(f"{group}={name}"):
            return self._ask(f"option {group}={name}", lambda s: s.load(primary)[0])

    def _ask(self, question: str, answer: Callable[[Sources], Any]) -> Any:
        if question not in self.answers:
            self.answers[question] = answer(Sources(Path(self.path)))
        return deepcopy(self.answers[question])
