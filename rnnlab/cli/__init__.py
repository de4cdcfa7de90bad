"""The `rnnlab` command.

Each module here parses, calls and prints. They import the rest of rnnlab only inside `run`, so
that `--help` does not wait for PyTorch.
"""

import gc
import logging
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

import rnnlab

_COMMANDS = ("train", "resume", "eval", "predict", "explain", "verify", "report", "export", "list")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Results go to standard output; progress and errors to standard error."""
    words = sys.argv[1:] if argv is None else list(argv)
    parser, commands = _parsers()
    if not words or words[0] not in commands:
        parser.parse_args(words or ["--help"])
    # Only a parser without subcommands lets options such as -m stand among the overrides.
    arguments = commands[words[0]].parse_intermixed_args(words[1:])

    if argv is None:  # Full collections during the imports would cost half a second, for nothing.
        gc.set_threshold(*gc.get_threshold()[:2], 1000)
    from rnnlab.registry import ConfigError

    if isinstance(sys.stdout, TextIOWrapper):  # a sample may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    log, handler = logging.getLogger("rnnlab"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        return arguments.run(arguments)
    except ConfigError as error:
        log.error("error: %s", error)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `rnnlab list | head`
        return 141
    finally:
        log.removeHandler(handler)


def _parsers() -> tuple[ArgumentParser, dict[str, ArgumentParser]]:
    parser = ArgumentParser(prog="rnnlab", description=str(rnnlab.__doc__).splitlines()[0])
    parser.add_argument("--version", action="version", version=f"rnnlab {rnnlab.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = import_module(f"rnnlab.cli.commands.{name}")
        command = subparsers.add_parser(
            name,
            help=str(module.__doc__).splitlines()[0],
            description=module.__doc__,
            formatter_class=RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser, dict(subparsers.choices)
