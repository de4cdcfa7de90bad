"""What this user has already chosen to run, so that `resume` need not ask again.

A folder may be someone else's, so nothing in it can vouch for the code that it names.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from rnnlab.kernels.cpu.cache import cache_root


def remember(content: str) -> None:
    with suppress(OSError):  # `resume` will then ask
        _marker(content).parent.mkdir(parents=True, exist_ok=True)
        _marker(content).touch()


def is_known(content: str) -> bool:
    return _marker(content).exists()


def remember_plugins(files: Iterable[str]) -> None:
    for file in files:
        with suppress(OSError):
            remember(_describe(file))


def trusted_plugins(files: Iterable[str], named: Collection[str] = ()) -> list[str]:
    """Those that are `named`, or that this user has trained with, at that path and unchanged."""
    trusted = []
    for file in files:
        with suppress(OSError, ValueError):
            is_named = any(Path(file).resolve() == Path(name).resolve() for name in named)
            if is_named or is_known(_describe(file)):
                trusted.append(file)
    return trusted


def _describe(file: str) -> str:
    path = Path(file).resolve()
    return f"{path} {sha256(path.read_bytes()).hexdigest() if path.is_file() else None}"


def _marker(content: str) -> Path:
    return cache_root() / "trusted" / sha256(content.encode(errors="backslashreplace")).hexdigest()
