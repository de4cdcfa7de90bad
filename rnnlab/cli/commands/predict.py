"""Apply a trained run to a file; a language model continues the text in it.

example:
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
    from rnnlab.data import read_text
    from rnnlab.run.checkpoint import restore

    task, _, config = restore(arguments.folder, arguments.overrides)
    file = Path("/dev/stdin" if arguments.file == "-" else arguments.file)
    print(task.predict_text(read_text(file, config.data.get("encoding", "utf-8")), config.seed))
    return 0
