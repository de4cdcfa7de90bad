"""The error that bad input raises, and the wording that such errors share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ConfigError(ValueError):
    """Bad input. The message names the config path or the file, then the cause."""


class UnknownTypeError(ConfigError):
    """A `type` under which nothing is registered."""


def suggest(name: object, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, or all of them if none is near."""
    choices = list(valid)
    if nearest := get_close_matches(str(name).lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


@contextmanager
def blame(path: str) -> Iterator[None]:
    """Report whatever the body raises as a fault of the config at `path`."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{path}: {str(error) or type(error).__name__}") from error
