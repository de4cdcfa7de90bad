"""How large a config may be. Past these limits, loading it would exhaust the stack or memory."""

import re
from itertools import accumulate
from pathlib import Path

import yaml

from rnnlab.registry import ConfigError

MAX_DEPTH = 48
MAX_VALUES = 50_000


def check_file(file: Path) -> None:
    """Measure the YAML from its parser's events, in which an alias is not yet written out."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the values and the levels in each
    opened: list[tuple[str | None, int]] = []  # an anchor, and the values that came before it
    heights, values = [0], 0
    with file.open(encoding="utf-8") as stream:
        for event in yaml.parse(stream, yaml.SafeLoader):
            size, height = int(isinstance(event, yaml.NodeEvent)), 0
            if isinstance(event, yaml.CollectionStartEvent):
                anchors[event.anchor] = 0, MAX_DEPTH + 1  # an alias inside it would never end
                opened.append((event.anchor, values))
                heights.append(0)
            elif isinstance(event, yaml.CollectionEndEvent):
                (anchor, before), height = opened.pop(), heights.pop() + 1
                anchors[anchor] = values - before, height
            elif isinstance(event, yaml.AliasEvent):
                size, height = anchors.get(event.anchor, (1, 0))
            values += size
            heights[-1] = max(heights[-1], height)
            _check(len(opened) + height, values, f"{file}:{event.start_mark.line + 1}")


def check_override(word: str) -> None:
    key, _, value = word.partition("=")
    levels = accumulate(1 if bracket in "[{(" else -1 for bracket in re.findall(r"[][{}()]", value))
    _check(key.count(".") + 1 + max(levels, default=0), 0, f"{word[:40]}...")


def _check(depth: int, values: int, place: str) -> None:
    if depth > MAX_DEPTH:
        raise ConfigError(f"{place}: a config may nest at most {MAX_DEPTH} levels deep")
    if values > MAX_VALUES:
        raise ConfigError(
            f"{place}: a file may hold at most {MAX_VALUES:,} keys and values, "
            "counting each alias in full"
        )
