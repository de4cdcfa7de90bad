"""Telling whether a run's data is still what it began with."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

from rnnlab.data import DataModule
from rnnlab.registry import ConfigError, options, resolve_type, served_options


def data_files(spec: dict[str, Any]) -> dict[str, Path]:
    """The files and folders that the `data` section names, by key.

    Not public sets, which have checksums, nor word vectors, which a checkpoint holds.
    """
    cls = resolve_type(spec, "data", "data")
    served = served_options(cls)
    return {
        f"data.{key}": Path(spec[key])
        for key, parameter in options(cls).items()
        if Path in (parameter.annotation, *get_args(parameter.annotation))
        and isinstance(spec.get(key), str | Path)
        and key not in served
    }


def fingerprints(spec: dict[str, Any], data: DataModule) -> dict[str, str]:
    """A digest of each file. Data from no file, or from a pipe, is known by its description."""
    files = data_files(spec)
    found = {key: _digest(path) for key, path in files.items() if not is_stream(path)}
    return found if "data.train" in found else found | {"data": data.describe()}


def is_stream(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def check_unchanged(before: dict[str, str], now: dict[str, str], spec: dict[str, Any]) -> None:
    for key in sorted(before.keys() | now.keys(), reverse=True):
        if before.get(key) != now.get(key):
            raise ConfigError(
                f"{key}: {data_files(spec).get(key, 'the data')} has changed since the run began, "
                "so the run cannot go on. Put the data back as it was, or train anew."
            )


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    for file in [path, *sorted(path.rglob("*"))]:
        if file.is_file():
            status = file.stat()
            digest.update(_file_digest(file, status.st_size, status.st_ctime_ns, status.st_ino))
    return digest.hexdigest()


@lru_cache(maxsize=256)  # the trials of a sweep read a file once
def _file_digest(path: Path, *facts: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
