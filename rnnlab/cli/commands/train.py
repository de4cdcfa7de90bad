"""Train an experiment, or a grid or a search over its settings.

examples:
  rnnlab train custom_cell data.train=book.txt
  rnnlab train my_experiment.yaml -m optimizer.lr=0.003,0.01 seed=0,1,2
  rnnlab train char_lm -m search=tpe 'optimizer.lr=tag(log,interval(1e-4,0.1))' search.trials=30
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.outcome import show_run, show_sweep

if TYPE_CHECKING:
    from rnnlab.run.compose import Experiment


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over the keys that have several values"
    )


def run(arguments: Namespace) -> int:
    name, overrides = experiment_and_overrides(arguments)
    if arguments.multirun or (experiment := _single_run(name, overrides)) is None:
        from rnnlab.run.sweep.conduct import start

        return show_sweep(lambda: start(name, overrides))
    config = experiment.config()  # before the imports that take seconds, so that an error is quick

    from rnnlab.run.train import train
    from rnnlab.run.trust import remember_plugins

    remember_plugins(config.plugins)
    return show_run(lambda: train(config, experiment.destination("run.dir")))


def _single_run(name: str, overrides: list[str]) -> "Experiment | None":
    """None if the experiment says `hydra.mode: MULTIRUN`, and so needs no `-m`."""
    from rnnlab.registry import ConfigError
    from rnnlab.run.compose import Experiment

    try:
        if any(w.startswith(("search=", "search.")) and w != "search=null" for w in overrides):
            raise ConfigError("search: a search needs `train -m`")
        experiment = Experiment(name, overrides)
    except ConfigError:  # Perhaps at overrides that only a sweep takes.
        modes = [word for word in overrides if word.startswith("hydra.mode=")]
        if Experiment(name, modes).value("hydra.mode") == "MULTIRUN":
            return None
        raise
    return None if experiment.value("hydra.mode") == "MULTIRUN" else experiment
