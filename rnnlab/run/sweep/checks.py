"""Building a sweep's points before any of them trains, so that faults show at once."""

import logging
from collections import deque
from collections.abc import Iterable

from rnnlab.registry import ConfigError
from rnnlab.run.sweep.job import Check
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.pool import Pool
from rnnlab.run.sweep.record import Trial
from rnnlab.run.sweep.space import grid, probes
from rnnlab.run.trust import remember_plugins

log = logging.getLogger(__name__)


def find_faults(plan: Plan, pool: Pool, is_local: bool) -> list[Trial]:
    """The points whose config is at fault. A fault of every point stops the sweep.

    All of a grid's are built, and of a search's a few that between them hold every choice.
    """
    metric = None if plan.search.metric == "val/loss" else plan.search.metric  # which all tasks log
    few = probes(plan.searched)
    samples = _check(plan, few, pool, metric, is_local)
    errors = {sample.error for sample in samples}
    if plan.search.sampler == "grid" and (None in errors or len(errors) > 1):
        rest = (point for point in grid(plan.searched) if point not in few)
        samples += _check(plan, rest, pool, None, is_local)
    faulty = [sample for sample in samples if sample.error]
    if len(faulty) == len(samples):
        raise ConfigError(faulty[0].error)
    for sample in faulty:
        point = " ".join(f"{key}={value}" for key, value in sample.settings.items())
        log.error("error: %s cannot be trained: %s", point, sample.error)
    return faulty


def _check(
    plan: Plan, points: Iterable[list[str]], pool: Pool, metric: str | None, is_local: bool
) -> list[Trial]:
    seed = plan.repeats()[0]
    samples = [Trial([*point, *seed]) for point in points]
    queue, running = deque(enumerate(samples)), 0
    while queue or running:
        while queue and running < pool.size:
            number, sample = queue.popleft()
            try:
                experiment = plan.experiment(sample.overrides, number)
                remember_plugins(experiment.plugins())
            except ConfigError as error:
                sample.error = str(error)
            else:
                pool.start({number: Check(experiment, metric, is_local)})
                running += 1
        for number, outcome in (pool.wait(1) if running else {}).items():
            running -= 1
            if not outcome.spoils_worker:  # a crash is for the trial itself to record
                samples[number].error = outcome.error
                metric = metric if outcome.error else None  # once is enough
    return samples
