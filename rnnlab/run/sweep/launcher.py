"""From Hydra's `hydra/launcher` and `hydra.launcher` to what runs a sweep's trials.

Hydra's own launcher classes take a fixed list of jobs, and give up on all of them when one is
killed. So only their names and settings are used.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from rnnlab.registry import ConfigError, blame, check_keys
from rnnlab.run.overrides import parse_overrides
from rnnlab.run.sources import CONF, Sources
from rnnlab.run.sweep.job import Outcome
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.pool import Pool, Work
from rnnlab.run.sweep.shares import Share, divide, machine
from rnnlab.run.trust import is_known

log = logging.getLogger(__name__)

_KINDS = {
    "BasicLauncher": "basic",
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
}
_DEFAULT_LOGS = "${hydra.sweep.dir}/.submitit/%j"
# A search learns only from trials that have ended, so it does not take Hydra's 256 jobs at once.
_DEFAULT_PARALLELISM, _SEARCH_PARALLELISM = 256, 4


class Runner(Protocol):
    size: int
    """How many jobs it runs at once."""

    def start(self, jobs: Mapping[int, Work]) -> None: ...
    def wait(self, seconds: float) -> dict[int, Outcome]: ...
    def close(self) -> None: ...


class Launcher:
    """The plan's launcher, as `words` on a later command line change it."""

    def __init__(self, plan: Plan, words: Sequence[str] = ()) -> None:
        self._plan = plan
        is_chosen_anew = any(word.startswith("hydra/launcher=") for word in words)
        self.settings = self._chosen_anew(words) if is_chosen_anew else self._planned(words)
        target = str(self.settings.get("_target_"))
        if (kind := _KINDS.get(target.rpartition(".")[2])) is None:
            raise ConfigError(f"hydra/launcher: choose from {', '.join(_KINDS.values())}")
        self.kind = kind
        for key in ("nodes", "tasks_per_node"):
            if self.settings.get(key, 1) != 1:
                raise ConfigError(
                    f"hydra.launcher.{key}: a trial is one task; for more devices, set "
                    "trainer.devices and hydra.launcher.gpus_per_node"
                )
        self.shares = self._shares()

    def pool(self) -> Pool:
        return Pool(self.shares, self.settings.get("timeout"))

    def runner(self, folder: Path, pool: Pool) -> Runner:
        """`pool` has made the checks, and so has already read the data."""
        if not self.kind.startswith("submitit"):
            return pool
        from rnnlab.run.sweep.cluster import Cluster

        pool.close()
        if self.kind == "submitit_local":
            return Cluster(self.settings, folder, len(self.shares), self.shares)
        size, search = self.settings["array_parallelism"], self._plan.search
        learns = search.sampler == "tpe" or search.prune or search.seconds is not None
        if learns and size == _DEFAULT_PARALLELISM:
            size = _SEARCH_PARALLELISM
        return Cluster(self.settings, folder, max(1, size))

    def _planned(self, words: Sequence[str]) -> dict[str, Any]:
        settings = dict(self._plan.first.value("hydra.launcher"))
        if self._plan.first.value("hydra.launcher.submitit_folder", False) == _DEFAULT_LOGS:
            del settings["submitit_folder"]  # it would name the time, and not this sweep's folder
        for override in parse_overrides(words):
            key = override.key_or_group.removeprefix("hydra.launcher.")
            check_keys([key], settings, "hydra.launcher")
            settings[key] = override.value()
        return settings

    def _chosen_anew(self, words: Sequence[str]) -> dict[str, Any]:
        # A launcher's file can hold commands, so none is taken from beside a stranger's experiment.
        file = self._plan.first.file
        with blame("hydra/launcher"):
            settings = Sources(file if is_known(str(file)) else CONF / file.name).load({}, words)[
                1
            ]["launcher"]
        settings = settings | ({"name": file.stem} if "name" in settings else {})
        return {key: value for key, value in settings.items() if value != _DEFAULT_LOGS}

    def _shares(self) -> list[Share]:
        wanted = self.settings.get("n_jobs", -1 if self.kind == "submitit_local" else 1)
        if not isinstance(wanted, int) or wanted == 0:
            raise ConfigError(f"hydra.launcher.n_jobs: expected a count or -1, got {wanted!r}")
        trainers = []
        for example in self._plan.examples:
            with suppress(ConfigError, TypeError, ValueError):  # which the point's check reports
                trainers.append(dict(example.value("trainer")))
        shares = divide(wanted, trainers, *machine())
        if len(shares) < wanted:
            log.warning("hydra.launcher.n_jobs: this machine has room for %d", len(shares))
        return shares
