"""Handing a sweep's trials to a runner, and recording what becomes of each.

Grids and searches are one queue. A grid fills it at the start; a search adds a point whenever a
worker would be idle. `sweep.json` is written before each trial starts and after it ends.
"""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.registry import ConfigError, blame
from rnnlab.run.compose import Experiment
from rnnlab.run.folder import write_json
from rnnlab.run.sweep.job import Job, Outcome
from rnnlab.run.sweep.launcher import Runner
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.pruning import Bar, read_curve, set_bar
from rnnlab.run.sweep.record import TRIALS, Sweep, Trial

if TYPE_CHECKING:
    from rnnlab.run.sweep.study import Study

log = logging.getLogger(__name__)

CLOCK = "clock.json"
_TICK_SECONDS = 2


class Schedule:
    def __init__(self, sweep: Sweep, plan: Plan, study: "Study | None") -> None:
        self.sweep, self._plan, self._study, self._search = sweep, plan, study, plan.search
        self._folder = sweep.folder.absolute()
        self._points: dict[tuple[str, ...], list[Trial]] = {}
        for trial in sweep.trials:
            self._points.setdefault(_key(trial), []).append(trial)
        clock = self._folder / CLOCK
        with blame(str(clock)):
            spent = float(json.loads(clock.read_bytes())["seconds"]) if clock.exists() else 0.0
        self._start = time.monotonic() - spent
        self._has_work = False  # without which the folder is left as it is
        if study:  # a kill may have come between a write to one and a write to the other
            for words in study.claimed():
                self._add(words)
            for trials in self._points.values():
                self._tell(trials)

    def run(self, runner: Runner, has_terminal: bool, vet: Callable[[Experiment], None]) -> None:
        """Until nothing is left. `vet` may refuse to have an experiment's plugins run."""
        running = 0
        try:
            while True:
                jobs: dict[int, Job] = {}
                while running + len(jobs) < runner.size and (number := self._next()) is not None:
                    if job := self._job(number, has_terminal, vet):
                        jobs[number] = job
                if jobs:
                    self._save()
                    runner.start(jobs)
                if not (running := running + len(jobs)):
                    return
                while not (outcomes := runner.wait(_TICK_SECONDS)):
                    self._save_clock()
                running -= len(outcomes)
                for number, outcome in outcomes.items():
                    if outcome.stops_sweep:
                        raise ConfigError(outcome.error)
                    self._record(number, outcome)
        finally:
            runner.close()
            for trial in self.sweep.trials:
                trial.state = "waiting" if trial.state == "running" else trial.state
            if self._has_work:
                with suppress(OSError):  # what is on disk is enough to resume from
                    self._save()

    def _next(self) -> int | None:
        """Once time is up, only points that have begun go on. If it prunes, a first seed leads."""
        seconds = self._search.seconds
        has_time = seconds is None or time.monotonic() - self._start < seconds
        for number, trial in enumerate(self.sweep.trials):
            if trial.state == "waiting":
                first = self._points[_key(trial)][0]
                is_led = self._search.prune and first is not trial
                is_held = is_led and first.state in ("running", "waiting")
                if not is_held and (has_time or first.folder or self._study):
                    return number
        if has_time and self._study and (words := self._study.ask()) is not None:
            self._add(words)
            return self._next()
        return None

    def _add(self, words: Sequence[str]) -> None:
        trials = [Trial([*words, *repeat]) for repeat in self._plan.repeats()]
        if self._points.setdefault(_key(trials[0]), trials) is trials:
            self.sweep.trials += trials

    def _job(
        self, number: int, has_terminal: bool, vet: Callable[[Experiment], None]
    ) -> Job | None:
        trial, search = self.sweep.trials[number], self._search
        try:
            experiment = self._plan.experiment(trial.overrides, number)
            trial.seed = experiment.value("seed")
            experiment.plugins()  # if they cannot be resolved, it is this trial's fault alone
            trial.folder = trial.folder or self._free_folder(experiment, number)
        except ConfigError as error:
            self._record(number, Outcome("failed", str(error)))
            return None
        vet(experiment)
        trial.state, self._has_work = "running", True
        log.info("%strial %d: %s", "\n" * has_terminal, number, " ".join(trial.overrides))
        return Job(
            experiment,
            self._folder / trial.folder,
            self._folder / "logs" / f"{number}.log",
            has_terminal,
            self._folder / ".digests",
            search.metric,
            search.goal(),
            self._bar(trial),
            self._plan.varied,
        )

    def _free_folder(self, experiment: Experiment, number: int) -> str:
        """One that is nobody else's, for a trial would resume whatever run it found there."""
        name = str(experiment.destination("sweep.subdir").path)
        taken = {trial.folder for trial in self.sweep.trials} | {"logs"}
        while name in taken or (self._folder / name).exists():
            name = f"{name}-{number}"
        return name

    def _bar(self, trial: Trial) -> Bar:
        if not self._search.prune or self._points[_key(trial)][0] is not trial:
            return []
        if self._study:
            return set_bar(self._study.curves(), self._search)
        firsts = [trials[0] for trials in self._points.values() if trials[0].state == "finished"]
        return set_bar(list(map(self._curve, firsts)), self._search)

    def _curve(self, trial: Trial) -> list[float]:
        return list(read_curve(self._folder / trial.folder).values()) if trial.folder else []

    def _record(self, number: int, outcome: Outcome) -> None:
        trial, metric = self.sweep.trials[number], self._search.metric
        trial.state, trial.error, trial.metrics = outcome.state, outcome.error, outcome.metrics
        trial.interrupted, self._has_work = outcome.interrupted, True
        trials = self._points[_key(trial)]
        if trial.state == "pruned":
            for other in trials:
                other.state = "pruned" if other.state == "waiting" else other.state
        self._save()
        self._tell(trials)
        score = trial.metrics.get(metric)
        detail = trial.error or ("no score" if score is None else f"{metric} {score:#.5g}")
        log.info("trial %d %s: %s", number, trial.state, detail.partition("\n")[0])

    def _tell(self, trials: list[Trial]) -> None:
        if self._study:
            (point,) = Sweep(self._folder, trials, self.sweep.metric).points()
            self._study.tell(point, self._curve(trials[0]))

    def _save(self) -> None:
        save_trials(self._folder, self.sweep.trials)
        self._save_clock()

    def _save_clock(self) -> None:
        write_json(self._folder / CLOCK, {"seconds": round(time.monotonic() - self._start, 3)})


def save_trials(folder: Path, trials: Sequence[Trial]) -> None:
    write_json(folder / TRIALS, [vars(trial) for trial in trials])


def _key(trial: Trial) -> tuple[str, ...]:
    return tuple(trial.settings.values())
