"""Building a sweep's points before any of them trains, so that faults show at once."""

import logging
from collections import deque

from rnnlab.registry import ConfigError
from rnnlab.run.sweep.job import Check
from rnnlab.run.sweep.plan import Plan
from rnnlab.run.sweep.pool import Pool
from rnnlab.run.sweep.record import Trial
from rnnlab.run.trust import remember_plugins

log = logging.getLogger(__name__)


def find_faults(plan: Plan, pool: Pool, is_local: bool) -> list[Trial]:
    """The points whose config is at fault. A fault of every point stops the sweep."""
    samples = [Trial(overrides) for overrides in plan.samples()]
    queue, running = deque(enumerate(samples)), 0
    metric = None if plan.search.metric == "val/loss" else plan.search.metric  # which all tasks log
    while queue or running:
        while queue and running < pool.size:
            number, sample = queue.popleft()
            try:
                experiment = plan.experiment(sample.overrides, number)
                remember_plugins(experiment.plugins())
            except ConfigError as error:
                sample.error = str(error)
            else:
                pool.start({number: Check(experiment, plan.cwd, metric, is_local)})
                running += 1
        for number, outcome in (pool.wait(1) if running else {}).items():
            running -= 1
            if not outcome.spoils_worker:  # a crash is for the trial itself to record
                samples[number].error = outcome.error
                metric = metric if outcome.error else None
    faulty = [sample for sample in samples if sample.error]
    if len(faulty) == len(samples):
        raise ConfigError(faulty[0].error)
    for sample in faulty:
        point = " ".join(f"{key}={value}" for key, value in sample.settings.items())
        log.error("error: %s cannot be trained: %s", point, sample.error)
    return faulty
