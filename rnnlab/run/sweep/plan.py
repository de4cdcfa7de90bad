"""What a sweep is to do, fixed when it starts, so that `resume` goes on with the same sweep."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any
from uuid import uuid4

from hydra.core.override_parser.types import Transformer
from torch.utils._pytree import keystr, tree_map_only, tree_map_with_path

from rnnlab.registry import ConfigError, blame, construct
from rnnlab.run.compose import Experiment
from rnnlab.run.config import Config
from rnnlab.run.folder import write_text
from rnnlab.run.hparams import find_varied
from rnnlab.run.overrides import split_axes
from rnnlab.run.sources import Files, find_experiment
from rnnlab.run.sweep.record import FORMAT_VERSION, PLAN, read_plan
from rnnlab.run.sweep.search import Search
from rnnlab.run.sweep.space import Axis, grid, probes

HIDDEN = "***"
# In a URL: after the user's name, or as a parameter. An interpolation is no secret.
_PASSWORD = re.compile(
    r"(://[^:/@\s]*:)(?!\$\{)[^@]+(?=@)|((?:[?&;]|%3B)\w*(?:passw(?:or)?d|pwd|token|secret)"
    r"(?:=|%3D))(?!\$\{)[^&'\"]+",
    re.IGNORECASE,
)


def hide_passwords(text: str) -> str:
    return _PASSWORD.sub(rf"\1\2{HIDDEN}", text) if "://" in text else text


class Plan:
    """An experiment's files and a command line, split into shared overrides and axes."""

    def __init__(self, files: Files, words: Sequence[str], cwd: Path, name: str) -> None:
        self.files, self.words, self.cwd = files, list(words), cwd
        self.name = name
        """Tells this sweep from others that share its study."""
        self.shared, overrides = split_axes(words)
        self.axes = [Axis.of(override) for override in overrides]
        self.searched = [axis for axis in self.axes if not axis.is_seed]

    @classmethod
    def of(cls, experiment: str, words: Sequence[str]) -> "Plan":
        """The plan for a command line, with the axes that the experiment itself gives."""
        files, cwd, name = Files(str(find_experiment(experiment))), Path.cwd(), uuid4().hex
        own = cls(files, words, cwd, name).first.value("hydra.sweeper.params") or {}
        own_words = [f"{key}={_written(values)}" for key, values in own.items()]
        plan = cls(files, [*own_words, *words], cwd, name)
        plan._read_every_option()
        return plan

    @classmethod
    def read(cls, folder: Path, words: Sequence[str] = ()) -> "Plan":
        stored = read_plan(folder)
        if stored is None:
            raise ConfigError(f"{folder}: holds no {PLAN}, so it cannot go on; start it afresh")
        with blame(str(folder / PLAN)):
            files, cwd = Files(**stored["files"]), Path(stored["cwd"])
            return cls(files, [*stored["words"], *words], cwd, stored["name"])

    def write(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "metric": self.search.metric,
            "direction": self.search.goal(),
            "cwd": str(self.cwd),
            "words": self.words,
            "files": vars(self.files),
        }
        text = json.dumps(tree_map_with_path(self._hide_storage, content), indent=2, default=str)
        write_text(folder / PLAN, f"{text}\n")

    def as_stored(self, folder: Path) -> "Plan":
        """The plan to make jobs from: submitit writes them to disk, and these hold no password."""
        stored = Plan.read(folder)
        stored.search = self.search
        return stored

    def experiment(self, overrides: Sequence[str], number: int = 0) -> Experiment:
        return Experiment(self.files, [*self.shared, *overrides], number)

    @cached_property
    def examples(self) -> list[Experiment]:
        """A few points that differ in all the ways that the sweep's do."""
        examples, faults = [], []
        for point in probes(self.axes):
            try:
                examples.append(self.experiment(point))
            except ConfigError as error:
                faults.append(error)
        if not examples:
            raise faults[0]
        return examples

    @property
    def first(self) -> Experiment:
        """It is asked what all points share."""
        return self.examples[0]

    @cached_property
    def varied(self) -> dict[str, type]:
        configs = []
        for example in self.examples:
            with suppress(ConfigError):  # which the point's own check reports
                keys = [field.name for field in fields(Config)]
                configs.append({key: example.value(key) for key in keys})
        return find_varied(configs)

    @cached_property
    def search(self) -> Search:
        return construct(Search, self.first.value("search") or {}, "search")

    def repeats(self) -> list[list[str]]:
        """The override, if any, for each of a point's trials."""
        return list(grid([axis for axis in self.axes if axis.is_seed]))

    def identity(self) -> dict[str, Any]:
        """What must be the same for two sweeps' scores to go in one study."""
        fixed = tree_map_only(str, hide_passwords, self.first.training())
        return {
            "ranges": sorted(axis.text.replace(" ", "") for axis in self.searched),
            "seeds": self.repeats(),
            "metric": [self.search.metric, self.search.goal()],
            "settings": json.dumps(fixed, default=str),
        }

    def _hide_storage(self, path: Any, value: Any) -> Any:
        """Other URLs are left as they are: a user's data module may need its own."""
        if not isinstance(value, str) or "://" not in value:
            return value
        is_in_use = self.search.storage is not None and self.search.storage in value
        is_storage = is_in_use or "storage" in value.partition("://")[0] + keystr(path[-1:])
        return hide_passwords(value) if is_storage else value

    def _read_every_option(self) -> None:
        """Have `files` hold each file that a point may choose, before anyone can edit it."""
        groups = [axis for axis in self.axes if self.files.is_group(axis.key.lstrip("+"))]
        for choices in product(*(axis.words() for axis in groups)):
            with suppress(ConfigError):  # which the point's own check reports
                self.experiment(choices)


def _written(values: Any) -> str:
    return ",".join(map(Transformer.str, values)) if isinstance(values, list) else str(values)
