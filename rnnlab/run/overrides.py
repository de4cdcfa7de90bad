"""The `key=value` words of a command line, in Hydra's grammar."""

import os
import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rnnlab.registry import ConfigError
from rnnlab.run.limits import check_override


def parse_overrides(words: Iterable[str]) -> list[Override]:
    """Parse the overrides of a single run."""
    overrides = [_parse(word, sweeping=False) for word in words]
    for override in overrides:
        if override.is_sweep_override():
            raise ConfigError(
                f"{override.input_line}: several values make a grid, which needs `train -m`. "
                "For a list, write key=[a,b]; for text with commas, key=\"'a,b'\"."
            )
    return overrides


def split_axes(words: Iterable[str]) -> tuple[list[str], list[Override]]:
    """The overrides that all trials of a sweep share, and those that give several values."""
    shared, axes = [], []
    parsed = (_parse(word, sweeping=True) for word in words)
    for override in {override.key_or_group: override for override in parsed}.values():  # last wins
        word = str(override.input_line)
        if not override.is_sweep_override():
            shared.append(word)
        elif is_about_sweep(word):
            raise ConfigError(f"{override.key_or_group}: takes one value for the whole sweep")
        else:
            axes.append(override)
    return shared, axes


def is_about_sweep(word: str) -> bool:
    """Whether an override says how or where trials run, and not what they train."""
    return re.match(r"[+~]*(hydra|search)[./=]", word) is not None


def _parse(word: str, sweeping: bool) -> Override:
    """Hydra's reading of `word`. A value that its grammar refuses, such as many paths, is text."""
    check_override(word)
    key, _, value = word.partition("=")
    readings = [word]
    if key.lstrip("+").startswith("data.") and not value.isdigit() and os.path.isfile(value):  # noqa: PTH113
        readings = [f"{key}={_quote(escape_interpolations(value))}"]
    elif value.startswith("[") and value.endswith("]"):
        readings.append(f"{key}=[{_quote_each(value[1:-1])}]")
    elif value:
        is_axis = sweeping and not is_about_sweep(word)
        readings.append(f"{key}={_quote_each(value) if is_axis else _quote(value)}")
    for reading in readings:
        try:
            return OverridesParser.create().parse_overrides([reading])[0]
        except HydraException:
            continue
    raise ConfigError(f"{word}: not an override; write key=value")


def escape_interpolations(text: str) -> str:
    """`text` as OmegaConf must be given it, if `${...}` in it is to stay text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _quote_each(text: str) -> str:
    return ",".join(_quote(item.strip()) for item in text.split(","))
