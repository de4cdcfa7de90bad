"""Train an experiment, or a grid or a search over its settings.

examples:
  rnnlab train custom_cell data.train=book.txt
  rnnlab train my_experiment.yaml -m optimizer.lr=0.003,0.01 seed=0,1,2
  rnnlab train char_lm -m search=tpe 'optimizer.lr=tag(log,interval(1e-4,0.1))' search.trials=30
"""

from argparse import ArgumentParser, Namespace

from rnnlab.cli.arguments import add_experiment, experiment_and_overrides
from rnnlab.cli.outcome import show_run, show_sweep


def add_arguments(parser: ArgumentParser) -> None:
    add_experiment(parser)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep over the keys that have several values"
    )


def run(arguments: Namespace) -> int:
    from rnnlab.run.sweep.plan import is_always_sweep

    name, overrides = experiment_and_overrides(arguments)
    if arguments.multirun or is_always_sweep(name, overrides):
        from rnnlab.run.sweep.conduct import start

        return show_sweep(lambda: start(name, overrides))
    return _train_once(name, overrides)


def _train_once(name: str, overrides: list[str]) -> int:
    from rnnlab.registry import ConfigError
    from rnnlab.run.compose import Experiment

    if any(word.startswith(("search=", "search.")) and word != "search=null" for word in overrides):
        raise ConfigError("search: a search needs `train -m`")
    experiment = Experiment(name, overrides)
    config = experiment.config()  # before the imports that take seconds, so that an error is quick

    from rnnlab.run.train import train
    from rnnlab.run.trust import remember_plugins

    remember_plugins(config.plugins)
    return show_run(lambda: train(config, experiment.destination("run.dir")))
