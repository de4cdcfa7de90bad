"""A run's folder: claiming one that is nobody else's, and writing whole files into it."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout
from torch.utils._pytree import tree_map_only

from rnnlab.registry import ConfigError
from rnnlab.run.sweep.record import TRIALS

CONFIG = "config.yaml"
ENVIRONMENT = "environment.json"
METRICS = "metrics.json"
STATUS = "status.json"
FIGURES = "figures"
CHECKPOINTS = "checkpoints"
BEST = f"{CHECKPOINTS}/best.ckpt"
LAST = f"{CHECKPOINTS}/last.ckpt"
_LOCK = ".lock"


class HeldError(ConfigError):
    """A live process is working in the folder."""


class WriteError(OSError):
    """A file could not be written, as on a full disk."""


@dataclass(frozen=True)
class Destination:
    """Where the config `key` sends a run or a sweep."""

    path: Path
    key: str
    timed: bool = False
    """Named by the clock, so a clash is chance, and a number after the name settles it."""

    @contextmanager
    def held(self) -> Iterator[Path]:
        """A folder that holds no run, and that no other process can take meanwhile."""
        numbered = (Path(f"{self.path}-{number}") for number in count(2))
        folder = self.path
        with ExitStack() as stack:
            try:
                while not _take(folder, stack):
                    if not self.timed:
                        raise ConfigError(
                            f"{self.key}: {folder} already holds a run; name another folder, "
                            "or go on with it by `rnnlab resume`"
                        )
                    folder = next(numbered)
            except OSError as error:
                raise ConfigError(f"{self.key}: {folder}: {error.strerror}") from error
            yield folder


def _take(folder: Path, stack: ExitStack) -> bool:
    def is_free() -> bool:
        return not any((folder / name).exists() for name in (CONFIG, METRICS, TRIALS, CHECKPOINTS))

    folder.mkdir(parents=True, exist_ok=True)
    if is_free():
        with suppress(HeldError), ExitStack() as attempt:
            attempt.enter_context(hold(folder))
            if is_free():  # another may have come and gone
                stack.push(attempt.pop_all())
                return True
    return False


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Keep other processes out of `folder`. The lock dies with this process, however it ends."""
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise HeldError(f"{folder}: a live process holds this folder; stop it first") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in the error of a write that fails."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # as torch.save hides it
        if isinstance(error, WriteError) or not isinstance(cause, OSError):
            raise
        raise WriteError(f"{path}: could not be written: {cause.strerror or cause}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk, or not at all."""
    partial = path.with_name(f"{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # left by a killed run, or a link to some other file
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def to_json(content: Any) -> str:
    """Strict JSON, in which a number too large to hold, such as a wild perplexity, is null."""
    finite = tree_map_only(float, lambda x: x if math.isfinite(x) else None, content)
    return json.dumps(finite, indent=2)


def write_json(path: Path, content: Any) -> None:
    write_text(path, f"{to_json(content)}\n")
