"""Score a trained run, and print the scores as JSON.

It scores all of each file named with data.val or data.test, or else the run's own.

example:
  rnnlab eval outputs/my_run data.test=other.txt
"""

from argparse import ArgumentParser, Namespace

from rnnlab.cli.arguments import add_overrides, add_run


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_overrides(parser, "data.test=FILE, or plugins=[FILE] for a run that needs them")


def run(arguments: Namespace) -> int:
    from rnnlab.run.evaluate import evaluate
    from rnnlab.run.folder import to_json

    print(to_json(evaluate(arguments.folder, arguments.overrides)))
    return 0
