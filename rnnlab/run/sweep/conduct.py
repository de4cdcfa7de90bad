"""A grid of runs, one after another."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pytorch_lightning.utilities.exceptions import SIGTERMException

from rnnlab.registry import ConfigError
from rnnlab.run.assemble import prepare
from rnnlab.run.checkpoint import DivergedError
from rnnlab.run.compose import Experiment
from rnnlab.run.folder import SWEEP, Destination, write_json
from rnnlab.run.overrides import expand_grid
from rnnlab.run.train import train

log = logging.getLogger(__name__)


@dataclass
class Job:
    overrides: list[str]
    folder: str | None = None
    """Relative to the sweep's."""
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None


def sweep(name: str, words: Sequence[str]) -> tuple[Path, list[Job]]:
    """Run every point of the grid. A job that fails is recorded, and the others go on."""
    shared, points = expand_grid(words)
    first = Experiment(name, [*shared, *points[0]])
    shared, points = expand_grid([*first.grid(), *words])
    _check_some_point(name, shared, points)
    folder = first.destination("sweep.dir").claim(SWEEP)
    jobs = []
    for number, point in enumerate(points):
        log.info("\njob %d of %d: %s", number + 1, len(points), " ".join(point))
        job = Job(point)
        try:
            experiment = Experiment(name, [*shared, *point], number)
            subfolder = experiment.destination("sweep.subdir")
            job.folder = str(subfolder.path)
            destination = Destination(folder / subfolder.path, subfolder.key)
            job.metrics = train(experiment.config(), destination).metrics
        except SIGTERMException:
            raise
        except (Exception, SystemExit) as error:
            is_foreseen = isinstance(error, ConfigError | DivergedError)
            job.error = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
            log.error("error: %s", job.error, exc_info=not is_foreseen)
        jobs.append(job)
        write_json(folder / SWEEP, [asdict(job) for job in jobs])
    return folder, jobs


def _check_some_point(name: str, shared: Sequence[str], points: Sequence[Sequence[str]]) -> None:
    """A fault that every point shares, such as a misspelt key, stops the grid before it starts."""
    errors = []
    for number, point in enumerate(points):
        try:
            prepare(Experiment(name, [*shared, *point], number).config())
            return
        except ConfigError as error:
            errors.append(error)
    raise errors[0]
