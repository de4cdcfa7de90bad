"""List the experiments, the public sets, and everything that `type:` can name, with its options."""

import json
import textwrap
from argparse import ArgumentParser, Namespace
from inspect import Parameter
from pathlib import Path

from rnnlab.cli.arguments import add_overrides

_SUPPLIED = {"task": ("model", "data"), "optimizer": ("params",), "scheduler": ("optimizer",)}


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "plugins=[my_cell.py], to list your own classes too")


def run(arguments: Namespace) -> int:
    from rnnlab import registry
    from rnnlab.data.public import public_sets
    from rnnlab.run.overrides import parse_overrides
    from rnnlab.run.sources import experiment_files

    for override in parse_overrides(arguments.overrides):
        registry.check_keys([override.key_or_group], ["plugins"], "")
        files = override.value()
        for file in files if isinstance(files, list) else [files]:
            registry.load_plugin(str(file))
    print("experiments")
    for name, file in experiment_files().items():
        _print_entry(name, _heading(file))
    print("\npublic sets, for data.dataset")
    for name, public in public_sets().items():
        _print_entry(name, f"{public.about}. Credit: {public.credit}. Terms: {public.terms}")
    for kind in registry.KINDS:
        print(f"\n{kind} types")
        for name in registry.names(kind):
            options = registry.options(registry.lookup(name, kind)).values()
            shown = (option for option in options if option.name not in _SUPPLIED.get(kind, ()))
            _print_entry(name, ", ".join(map(_describe, shown)))
    return 0


def _heading(file: Path) -> str:
    """The comment that a file opens with."""
    line = file.read_text(encoding="utf-8-sig", errors="replace").partition("\n")[0]
    return line.lstrip("# ") if line.startswith("#") else ""


def _describe(option: Parameter) -> str:
    if option.default is Parameter.empty:
        return option.name
    return f"{option.name}={json.dumps(option.default, default=str, separators=(',', ':'))}"


def _print_entry(name: str, text: str) -> None:
    print(textwrap.fill(f"  {name:<21} {text}", width=100, subsequent_indent=" " * 24))
