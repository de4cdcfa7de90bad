"""Compiled code on disk, keyed by its source, the processor and the versions that built it."""

import hashlib
import importlib.util
import os
import pickle
import shutil
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from filelock import FileLock
from platformdirs import user_cache_path

from rnnlab.kernels.cpu.machine import CPU_FEATURES, CPU_NAME


def cache_root() -> Path:
    return Path(os.environ.get("RNNLAB_CACHE_DIR") or user_cache_path("rnnlab"))


@cache
def load_module(source: str) -> Any:
    """Imports `source` from a file in the cache, where Numba's `cache=True` keeps its machine code.

    The source must compile all it needs as it is imported, for that happens under a lock: Numba's
    index is not safe against two writers.
    """
    name = "rnnlab_" + hashlib.sha256((_build_key() + source).encode()).hexdigest()[:24]
    root = cache_root()
    try:
        return _load(source, root / name / f"{name}.py")
    except OSError as error:
        reason = f"Cannot keep compiled kernels in {root} ({error.strerror}); set RNNLAB_CACHE_DIR"
        warnings.warn(reason, stacklevel=1)
        with tempfile.TemporaryDirectory() as folder:
            return _load(source, Path(folder, f"{name}.py"))


def _load(source: str, path: Path) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists() or path.read_bytes() != source.encode():
            path.write_bytes(source.encode())
        try:
            return _import(path)
        except EOFError, pickle.UnpicklingError:
            shutil.rmtree(path.parent / "__pycache__")  # A crash left a file cut short.
            return _import(path)


def _import(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _build_key() -> str:
    """Numba watches only the file that it compiles, so those it calls into belong in the key."""
    library = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__
    return hashlib.sha256(repr((CPU_NAME, CPU_FEATURES, versions, library)).encode()).hexdigest()
