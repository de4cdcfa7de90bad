"""Apply a trained run to a file: label its rows, or continue its text.

examples:
  rnnlab predict outputs/my_run rows.svm task.all_probabilities=true
  printf 'ROMEO:' | rnnlab predict outputs/my_run - task.temperature=0.5 task.length=500
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rnnlab.cli.arguments import add_overrides, add_run


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("file", metavar="FILE", help="the input, or - for standard input")
    add_overrides(parser, "task.temperature=0 (always the likeliest token), task.length=50, seed=1")


def run(arguments: Namespace) -> int:
    from rnnlab.run.checkpoint import restore

    task, _, config = restore(arguments.folder, arguments.overrides)
    file = Path("/dev/stdin" if arguments.file == "-" else arguments.file)
    for line in task.predict_file(file, config.seed):
        print(line)
    return 0
