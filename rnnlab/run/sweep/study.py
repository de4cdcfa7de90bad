"""A search's points in an Optuna study, which sweeps on several machines may share.

An Optuna trial is one point. It is drawn in a copy of the study and then stored in one step, so a
kill leaves nothing half made, and a point that was tried before is never stored at all.
"""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import optuna
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from rnnlab.registry import ConfigError
from rnnlab.run.sweep.plan import HIDDEN, Plan, hide_passwords
from rnnlab.run.sweep.record import FORMAT_VERSION, Point

DATABASE = "study.db"

_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_RANDOM_POINTS = 6  # before TPE has a model to draw from
_GUIDED_DRAWS, _RANDOM_DRAWS = 5, 10_000  # in search of a point that is new

Words = tuple[str, ...]


class Study:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self._plan, self._search = plan, plan.search
        self._distributions = {axis.key: axis.distribution() for axis in plan.searched}
        url = self._search.storage
        if url and HIDDEN in url:
            raise ConfigError(
                f"search.storage: the password of {url} was not stored; add search.storage=URL"
            )
        with self._using():
            # A connection of our own, since not every path survives being put in a URL.
            own = {"creator": lambda: sqlite3.connect(folder / DATABASE, timeout=60)}
            database = optuna.storages.RDBStorage(url or "sqlite://", None if url else own)
            self._close = database.engine.dispose
            self._storage = optuna.storages.get_storage(database)
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=self._search.study or plan.first.file.stem,
                direction=self._search.goal(),
                load_if_exists=True,
            )
            self._check_identity()

    def close(self) -> None:
        self._close()

    def ask(self) -> Words | None:
        """Claim a point that nobody has tried, if the budget and the ranges leave one."""
        size = math.prod(axis.count() for axis in self._plan.searched)
        limit = min(size, self._search.budget() or math.inf)
        with self._using():
            while len(tried := self._points()) < limit and (words := self._draw(tried)) is not None:
                self._add(words)
                # Another machine may have taken this point, or the last of the budget, meanwhile.
                points = self._points()
                if self._is_own(points[words]) and list(points).index(words) < limit:
                    return words
                self._withdraw(words)
        return None

    def tell(self, point: Point, curve: Sequence[float]) -> None:
        """Store how a point ended. Telling it again changes nothing."""
        words = tuple(
            axis.word(axis.parameter(point.settings[axis.key.lstrip("+")]))
            for axis in self._plan.searched
        )
        state = _STATES.get(point.state, TrialState.RUNNING)
        if state == TrialState.COMPLETE and point.score is None:
            state = TrialState.FAIL
        with self._using():
            trial = self._points().get(words)
            if trial is not None and (trial.state == state or not self._is_own(trial)):
                return
            if trial is None or trial.state.is_finished():  # Optuna reopens no trial
                self._add(words)
                trial = self._points()[words]
            if state.is_finished():
                self._storage.set_trial_user_attr(trial._trial_id, "curve", list(curve))
                self._study.tell(trial.number, point.score, state)

    def claimed(self) -> list[Words]:
        """The points that are this sweep's to train."""
        with self._using():
            return [words for words, trial in self._points().items() if self._is_own(trial)]

    def curves(self) -> list[list[float]]:
        """Those of the points that finished, on any machine."""
        with self._using():
            trials = self._points().values()
        return [trial.user_attrs["curve"] for trial in trials if trial.state == TrialState.COMPLETE]

    def _points(self) -> dict[Words, FrozenTrial]:
        """The first sweep to store a point owns it, and its latest trial of that point counts."""
        points: dict[Words, FrozenTrial] = {}
        for trial in self._study.get_trials(deepcopy=False):
            if owner := trial.user_attrs.get("sweep"):
                words = self._words(trial.params)
                if points.get(words, trial).user_attrs["sweep"] == owner:
                    points[words] = trial
        return points

    def _draw(self, tried: dict[Words, FrozenTrial]) -> Words | None:
        # Seeded by the count, so that a resumed search draws what an unbroken one would have.
        seed = hash((self._search.seed, len(tried))) % 2**32
        guide = TPESampler(
            seed=seed, n_startup_trials=_RANDOM_POINTS, multivariate=True, constant_liar=True
        )
        guided = _GUIDED_DRAWS if self._search.sampler == "tpe" else 0
        copy = optuna.create_study(direction=self._search.goal())
        copy.add_trials(map(_lesson, tried.values() if guided else ()))
        for sampler in chain(repeat(guide, guided), repeat(RandomSampler(seed), _RANDOM_DRAWS)):
            copy.sampler = sampler
            if (words := self._words(copy.ask(self._distributions).params)) not in tried:
                return words
        return None

    def _add(self, words: Words) -> None:
        values = (word.partition("=")[2] for word in words)
        pairs = zip(self._plan.searched, values, strict=True)
        trial = create_trial(
            state=TrialState.RUNNING,
            params={axis.key: axis.parameter(value) for axis, value in pairs},
            distributions=self._distributions,
            user_attrs={"sweep": self._plan.name},
        )
        self._study.add_trial(trial)

    def _withdraw(self, words: Words) -> None:
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if self._is_own(trial) and self._words(trial.params) == words:
                self._storage.set_trial_user_attr(trial._trial_id, "sweep", None)
                self._study.tell(trial.number, state=TrialState.FAIL)

    def _words(self, parameters: dict[str, Any]) -> Words:
        return tuple(axis.word(parameters[axis.key]) for axis in self._plan.searched)

    def _is_own(self, trial: FrozenTrial) -> bool:
        return trial.user_attrs.get("sweep") == self._plan.name

    def _check_identity(self) -> None:
        identity = {"format version": FORMAT_VERSION, **self._plan.identity()}
        if "rnnlab" not in self._study.user_attrs and not self._study.trials:
            self._study.set_user_attr("rnnlab", identity)
        stored = self._study.user_attrs.get("rnnlab", {})
        if differing := [key for key in identity if stored.get(key) != identity[key]]:
            raise ConfigError(
                f"search.study: the storage's study {self._study.study_name!r} differs in its "
                f"{', '.join(differing)}; name another with search.study=NAME"
            )

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Keep Optuna quiet, and the storage's password out of its complaints."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        except ConfigError:
            raise
        except Exception as error:
            root: BaseException = error
            while root.__cause__:  # Optuna wraps SQLAlchemy's error, which wraps the database's
                root = root.__cause__
            cause = str(root).partition("\n")[0]
            place = self._search.storage or DATABASE
            raise ConfigError(
                f"search.storage: {hide_passwords(place)}: {hide_passwords(cause)}"
            ) from None
        finally:
            optuna.logging.set_verbosity(verbosity)


def _lesson(trial: FrozenTrial) -> FrozenTrial:
    """TPE overlooks failed trials, and would go back to them. As pruned ones, they rank last."""
    curve = trial.user_attrs.get("curve", []) if trial.state == TrialState.PRUNED else []
    return create_trial(
        state=TrialState.PRUNED if trial.state == TrialState.FAIL else trial.state,
        value=trial.value,
        params=trial.params,
        distributions=trial.distributions,
        intermediate_values=dict(enumerate(curve)),
    )
