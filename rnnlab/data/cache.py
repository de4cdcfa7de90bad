"""Arrays made from a user's file, kept on disk and mapped into memory.

A file and its options have one entry, so an edited file replaces its old arrays. They are written
in a folder of their own, which gets its name only once it is whole.
"""

import hashlib
import json
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock

import rnnlab
from rnnlab.kernels.cpu.cache import cache_root
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

Append = Callable[[Mapping[str, np.ndarray]], None]
"""Lengthens the arrays of these names."""
Build = Callable[[Append], Any]
"""Makes the arrays, and returns notes on them that JSON can hold."""
Entry = tuple[dict[str, np.ndarray], Any]

_INDEX = "index.json"


def check_regular(file: Path) -> os.stat_result:
    try:
        status = file.stat()
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from error
    if not stat.S_ISREG(status.st_mode):
        raise ConfigError(f"{file}: must be a file, not a folder or a pipe")
    return status


def cached(file: Path, options: Any, build: Build) -> Entry:
    """What `build` makes of `file`. It is called only if the file or `options` are new."""
    status = check_regular(file)
    # No program can set the time of change back, as `cp -p` does the time of modification.
    facts = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    name = Path(_digest(str(file.resolve()), options), _digest(facts, rnnlab.__version__))
    root = cache_root() / "data"
    try:
        return _open_or_build(root / name, build)
    except OSError as error:
        log.warning(
            "Cannot keep parsed data in %s (%s); set RNNLAB_CACHE_DIR", root, error.strerror
        )
    try:
        with tempfile.TemporaryDirectory() as folder:  # mapped files outlive their names
            return _open_or_build(folder / name, build)
    except OSError as error:
        raise ConfigError(f"{file}: no place for its parsed rows: {error.strerror}") from error


def in_memory(build: Build) -> Entry:
    """What `build` makes, with nothing kept."""
    parts: dict[str, list[np.ndarray]] = {}

    def append(arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            parts.setdefault(name, []).append(array)

    notes = build(append)
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}, notes


def _digest(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _open_or_build(folder: Path, build: Build) -> Entry:
    entry = folder.parent
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of private data
    with FileLock(entry.with_suffix(".lock")):
        with suppress(FileNotFoundError, ValueError):
            return _open(folder)
        shutil.rmtree(entry, ignore_errors=True)  # outdated, damaged, or left by a killed run
        partial = entry / "partial"
        partial.mkdir(parents=True)
        try:
            _write(partial, build)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return _open(folder)


def _open(folder: Path) -> Entry:
    """Raises `ValueError` if a file is cut short."""
    index = json.loads((folder / _INDEX).read_bytes())
    arrays = {
        name: np.asarray(np.memmap(folder / name, dtype, "r", shape=length))
        if length
        else np.empty(0, dtype)
        for name, (dtype, length) in index["arrays"].items()
    }
    return arrays, index["notes"]


def _write(folder: Path, build: Build) -> None:
    files: dict[str, IO[bytes]] = {}
    layouts: dict[str, tuple[str, int]] = {}
    with ExitStack() as stack:

        def append(arrays: Mapping[str, np.ndarray]) -> None:
            for name, array in arrays.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / name).open("wb"))
                files[name].write(array.data)
                layouts[name] = array.dtype.str, files[name].tell() // array.itemsize

        notes = build(append)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    (folder / _INDEX).write_text(json.dumps({"arrays": layouts, "notes": notes}), "utf-8")
