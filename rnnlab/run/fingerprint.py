"""Telling whether a run's data is still what it began with."""

import hashlib
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from torch.utils._pytree import keystr, tree_flatten_with_path

from rnnlab.data import DataModule
from rnnlab.registry import ConfigError, resolve_type, served_options
from rnnlab.run.config import path_options


def data_files(spec: dict[str, Any]) -> dict[str, Path]:
    """The files and folders that the `data` section names, by key.

    Not public sets, which have checksums, nor word vectors, which a checkpoint holds. A user's
    class need not declare its paths, so any setting of one that names a file counts.
    """
    cls = resolve_type(spec, "data", "data")
    declared, is_users = path_options(cls), not cls.__module__.startswith("rnnlab.")
    files = {}
    for key in spec.keys() - served_options(cls) - {"type"}:
        for place, name in tree_flatten_with_path(spec[key])[0]:
            if isinstance(name, str | Path) and (key in declared or (is_users and _is_file(name))):
                files[f"data.{key}{keystr(place)}"] = Path(name)
    return dict(sorted(files.items()))


def _is_file(name: str | Path) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 (`Path` raises for text too long to be a name)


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
