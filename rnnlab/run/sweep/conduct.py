"""Starting a sweep, and going on with one."""

import json
import logging
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rnnlab.registry import ConfigError
from rnnlab.run import trust
from rnnlab.run.compose import Experiment
from rnnlab.run.folder import hold
from rnnlab.run.sweep.checks import find_faults
from rnnlab.run.sweep.launcher import Launcher
from rnnlab.run.sweep.plan import Plan, hide_passwords
from rnnlab.run.sweep.pool import Pool, warm_up
from rnnlab.run.sweep.record import Sweep, Trial, read_sweep
from rnnlab.run.sweep.schedule import Schedule, save_trials
from rnnlab.run.sweep.space import grid

if TYPE_CHECKING:
    from rnnlab.run.sweep.study import Study

log = logging.getLogger(__name__)

_BUDGET = ("search.trials=", "search.seconds=")
_STORAGE = "search.storage="
_LAUNCHER = ("hydra/launcher=", "hydra.launcher.")


def start(experiment: str, words: Sequence[str]) -> Sweep:
    """Check the points, and only then claim a folder and train them."""
    warm_up()
    plan = Plan.of(experiment, words)
    launcher, search = Launcher(plan), plan.search
    trials = [Trial(overrides) for overrides in grid(plan.axes)] if search.sampler == "grid" else []
    destination = plan.first.destination("sweep.dir")
    with _stopping_on_sigterm(), ExitStack() as stack:
        if search.sampler != "grid":
            _check_search(plan)
        pool = stack.enter_context(closing(launcher.pool()))
        faults = find_faults(plan, pool, is_local=launcher.kind != "submitit_slurm")
        causes = {tuple(sample.settings.items()): sample.error for sample in faults}
        for trial in trials:
            if cause := causes.get(tuple(trial.settings.items())):
                trial.state, trial.error = "failed", cause
        study = _open_study(plan, destination.path, stack) if search.storage else None
        folder = stack.enter_context(destination.held())
        plan.write(folder)
        save_trials(folder, trials)  # last, as it marks the folder as a sweep's
        for reach in (plan.files.path, *_reaches(plan, launcher).values()):
            trust.remember(reach)
        log.info("sweep: %s", folder)
        study = study or _open_study(plan, folder, stack)
        schedule = Schedule(read_sweep(folder), plan.as_stored(folder), study)
        return _conduct(schedule, launcher, pool, lambda e: trust.remember_plugins(e.plugins()))


def resume(
    folder: Path, words: Sequence[str] = (), plugins: Sequence[str] = (), retry: bool = False
) -> Sweep:
    """Finish the interrupted trials (with `retry`, the failed too) and the rest of the budget."""
    for word in words:
        if not word.startswith((*_BUDGET, _STORAGE, *_LAUNCHER)):
            raise ConfigError(
                f"{word.partition('=')[0]}: a sweep goes on as it began, but for search.trials, "
                "search.seconds, search.storage and its launcher"
            )
    folder = folder.absolute()
    with _stopping_on_sigterm(), hold(folder), ExitStack() as stack:
        sweep = read_sweep(folder)
        plan = Plan.read(folder, [word for word in words if not word.startswith(_LAUNCHER)])
        if plan.cwd.is_dir():  # from which its relative paths lead
            stack.enter_context(chdir(plan.cwd))
        launcher = Launcher(plan, [word for word in words if word.startswith(_LAUNCHER)])
        for key, reach in _reaches(plan, Launcher(Plan.read(folder))).items():
            if not trust.is_known(reach) and not any(word.startswith(key) for word in words):
                raise ConfigError(
                    f"{key}: this sweep was not begun here, so it uses {reach} only if you name "
                    f"it again; add {key}=... to the command"
                )
        study = _open_study(plan, folder, stack)
        if any(word.startswith(_BUDGET) for word in words):
            plan.write(folder)
        for trial in sweep.trials:
            if trial.state == "running" or (
                trial.state == "failed" and (retry or trial.interrupted)
            ):
                trial.state, trial.error, trial.interrupted = "waiting", None, False
        pool = stack.enter_context(closing(launcher.pool()))
        return _conduct(
            Schedule(sweep, plan.as_stored(folder), study), launcher, pool, _Vet(plugins)
        )


def _conduct(
    schedule: Schedule, launcher: Launcher, pool: Pool, vet: Callable[[Experiment], None]
) -> Sweep:
    folder = schedule.sweep.folder
    runner = launcher.runner(folder, pool)
    has_terminal = runner is pool and pool.size == 1
    if not has_terminal:
        log.info("%d at a time; their output is in %s", runner.size, folder / "logs")
    try:
        schedule.run(runner, has_terminal, vet)
    except KeyboardInterrupt, SystemExit, OSError, ConfigError:
        log.info("The sweep has stopped. To go on: rnnlab resume %s", shlex.quote(str(folder)))
        raise
    return schedule.sweep


def _check_search(plan: Plan) -> None:
    if not plan.searched:
        raise ConfigError(
            "search: no key has a range; add one, as in 'optimizer.lr=tag(log,interval(1e-4,0.1))'"
        )
    for axis in plan.searched:
        axis.distribution()


def _open_study(plan: Plan, folder: Path, stack: ExitStack) -> "Study | None":
    if plan.search.sampler == "grid":
        return None
    from rnnlab.run.sweep.study import Study  # a grid does not wait for Optuna's import

    return stack.enter_context(closing(Study(plan, folder.absolute())))


def _reaches(plan: Plan, launcher: Launcher) -> dict[str, str]:
    """The settings by which a sweep reaches outside its folder: servers, and shell commands."""
    reaches = {}
    if plan.search.storage:
        reaches["search.storage"] = hide_passwords(plan.search.storage)
    if launcher.kind.startswith("submitit"):
        reaches["hydra/launcher"] = json.dumps(launcher.settings)
    return reaches


class _Vet:
    """Refuses the plugins that the user has neither named nor trained with."""

    def __init__(self, named: Sequence[str]) -> None:
        self._trusted = list(named)

    def __call__(self, experiment: Experiment) -> None:
        files = experiment.plugins()
        self._trusted = trust.trusted_plugins({*files, *self._trusted}, self._trusted)
        if not set(files) <= set(self._trusted):
            override = shlex.quote(f"plugins=[{','.join(files)}]")
            raise ConfigError(
                "plugins: this sweep's are code, and are new here or have changed. If you trust "
                f"them, add {override} to the command."
            )


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread can handle signals
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, stop))
        yield
