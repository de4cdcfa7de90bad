"""The arguments that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

_DEFAULT_EXPERIMENT = "char_lm"


def add_overrides(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="key=value", help=f"such as {example}"
    )


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run's folder, or a checkpoint file")


def add_experiment(parser: ArgumentParser) -> None:
    parser.add_argument(
        "experiment",
        nargs="?",
        default=_DEFAULT_EXPERIMENT,
        metavar="EXPERIMENT",
        help=f"a name from `rnnlab list`, or a YAML file (default: {_DEFAULT_EXPERIMENT})",
    )
    add_overrides(parser, "data.train=book.txt or optimizer.lr=0.01")


def experiment_and_overrides(arguments: Namespace) -> tuple[str, list[str]]:
    """Where the experiment was left out, argparse has taken the first override for it."""
    first = arguments.experiment
    is_file = Path(first).suffix.lower() in (".yaml", ".yml")
    if not is_file and ("=" in first or first.startswith("~")):
        return _DEFAULT_EXPERIMENT, [first, *arguments.overrides]
    return first, arguments.overrides
