"""Reading a user's text file."""

import gzip
import zlib
from pathlib import Path

from rnnlab.registry import ConfigError


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """The text of a plain or `.gz` file, without a byte-order mark and with `\\n` line ends."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return file.read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise ConfigError(
            f"{path}: cannot be decoded as {encoding} ({error}). "
            "If it is text, name its encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from error
    except LookupError as error:
        raise ConfigError(f"data.encoding: {error}") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
