"""Reading a user's text file."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from rnnlab.registry import ConfigError

LONGEST_LINE = 1 << 26
_BLOCK = 1 << 20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The text of a plain or compressed file, with no byte-order mark and with `\\n` line ends."""
    with _reading(path, encoding) as file:
        return file.read().removeprefix("\ufeff")


def read_blocks(path: Path, encoding: str = "utf-8", longest: int | None = None) -> Iterator[str]:
    """That same text, a block of whole lines at a time. The last line too ends with `\\n`."""
    longest = longest or LONGEST_LINE
    with _reading(path, encoding) as file:
        block = file.read(_BLOCK).removeprefix("\ufeff")
        while block:
            start = block.rfind("\n") + 1
            block += file.readline(longest + 1)
            if len(block) - start - block.endswith("\n") > longest:
                raise ConfigError(f"{path}: a line is longer than {longest:,} characters")
            yield block if block.endswith("\n") else f"{block}\n"
            block = file.read(_BLOCK)


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    """The lines of `read_blocks`, without their ends."""
    return chain.from_iterable(block[:-1].split("\n") for block in blocks)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


@contextmanager
def _reading(path: Path, encoding: str) -> Iterator[IO[str]]:
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise ConfigError(
            f"{path}: cannot be decoded as {encoding} ({error}). "
            "If it is text, name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from error
    except LookupError as error:
        raise ConfigError(f"data.encoding: {error}") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
