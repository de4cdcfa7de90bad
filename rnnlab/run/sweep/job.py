"""What a sweep hands to a worker, and what comes back. Only a worker imports what does the work."""

from dataclasses import dataclass, field
from pathlib import Path

from rnnlab.run.compose import Experiment
from rnnlab.run.hparams import Varied
from rnnlab.run.sweep.pruning import Bar
from rnnlab.run.sweep.record import Direction, State


@dataclass(frozen=True)
class Outcome:
    state: State
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    interrupted: bool = False
    spoils_worker: bool = False
    """The process may be left unfit for another trial, as after an error in CUDA."""
    stops_sweep: bool = False


@dataclass(frozen=True)
class Check:
    """Build a trial, without training it. Only a fault in its config is a failure."""

    experiment: Experiment
    metric: str | None
    """A score that validation must give."""
    is_local: bool
    """The trial will have this machine's devices."""

    def __call__(self) -> Outcome:
        from rnnlab.run.sweep.work import check

        return check(self)


@dataclass(frozen=True)
class Job:
    """Train a trial, from wherever it has got to."""

    experiment: Experiment
    folder: Path
    log: Path
    """Its output, unless it has the terminal to itself. Whoever trains the trial locks this."""
    has_terminal: bool
    digests: Path
    """A folder with the digest of each data file, as the first trial to read it found it."""
    metric: str
    direction: Direction
    bar: Bar
    varied: Varied

    def __call__(self) -> Outcome:
        from rnnlab.run.sweep.work import run

        return run(self)
