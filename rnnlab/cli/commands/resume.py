"""Go on with a run or a sweep that was stopped.

examples:
  rnnlab resume outputs/char_lm/2027-01-31_22-00-00
  rnnlab resume SWEEP search.trials=100 hydra/launcher=joblib
"""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from rnnlab.cli.arguments import add_overrides
from rnnlab.cli.outcome import show_run, show_sweep


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the folder of a run or a sweep")
    add_overrides(parser, "plugins=[my_cell.py], or for a sweep search.trials=100")
    parser.add_argument(
        "--retry-failed", action="store_true", help="also take up a sweep's failed trials again"
    )


def run(arguments: Namespace) -> int:
    from rnnlab.registry import ConfigError
    from rnnlab.run.sweep import is_sweep

    folder = Path(arguments.folder).expanduser()
    words = [word for word in arguments.overrides if not word.startswith("plugins=")]
    plugins = _named_plugins([word for word in arguments.overrides if word not in words])
    if is_sweep(folder):
        from rnnlab.run.sweep import conduct

        return show_sweep(lambda: conduct.resume(folder, words, plugins, arguments.retry_failed))
    if words:
        raise ConfigError(f"{words[0]}: a run goes on as it began; `resume` takes only plugins=")
    from rnnlab.run.train import resume

    return show_run(lambda: resume(folder, plugins=plugins or _known_plugins(folder)))


def _named_plugins(words: list[str]) -> list[str]:
    from rnnlab.run.overrides import parse_overrides

    values = [override.value() for override in parse_overrides(words)]
    lists = [value if isinstance(value, list) else [value] for value in values if value]
    return [str(Path(str(file)).expanduser().absolute()) for files in lists for file in files]


def _known_plugins(folder: Path) -> list[str]:
    """Those of the run that the user has trained with. What else is amiss, `resume` will say."""
    import yaml

    from rnnlab.run.folder import CONFIG
    from rnnlab.run.trust import trusted_plugins

    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError, yaml.YAMLError):
        return trusted_plugins(yaml.safe_load((folder / CONFIG).read_bytes())["plugins"])
    return []
