"""A run's folder: claiming one that is nobody else's, and writing whole files into it."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

from torch.utils._pytree import tree_map_only

from rnnlab.registry import ConfigError

CONFIG = "config.yaml"
ENVIRONMENT = "environment.json"
METRICS = "metrics.json"
STATUS = "status.json"
FIGURES = "figures"
SWEEP = "sweep.json"
CHECKPOINTS = "checkpoints"
BEST = f"{CHECKPOINTS}/best.ckpt"
LAST = f"{CHECKPOINTS}/last.ckpt"


@dataclass(frozen=True)
class Destination:
    """Where the config `key` sends a run or a sweep."""

    path: Path
    key: str
    timed: bool = False
    """Named by the clock, so a clash is chance, and a number after the name settles it."""

    def claim(self, marker: str) -> Path:
        """Take the folder by creating `marker` in it, which only one process can do."""
        numbered = (Path(f"{self.path}-{number}") for number in count(2))
        folder = self.path
        try:
            while not _take(folder, marker):
                if not self.timed:
                    raise ConfigError(
                        f"{self.key}: {folder} already holds a run; name another folder"
                    )
                folder = next(numbered)
        except OSError as error:
            raise ConfigError(f"{self.key}: {folder}: {error.strerror}") from error
        return folder


def _take(folder: Path, marker: str) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    if not any((folder / name).exists() for name in (CONFIG, METRICS, SWEEP, CHECKPOINTS)):
        with suppress(FileExistsError):
            (folder / marker).touch(exist_ok=False)
            return True
    return False


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(content: Any) -> str:
    """Strict JSON, in which a number too large to hold, such as a wild perplexity, is null."""
    finite = tree_map_only(float, lambda x: x if math.isfinite(x) else None, content)
    return json.dumps(finite, indent=2)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(f"{to_json(content)}\n".encode())
