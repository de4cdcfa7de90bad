"""Running a user's Python file, so that the classes in it register themselves."""

import sys
import traceback
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from rnnlab.registry.errors import ConfigError


def load_plugin(file: str | Path) -> None:
    """Import `file`, once in a process. It may import the modules that lie beside it."""
    path = Path(file).resolve()
    if not path.is_file():
        raise ConfigError(f"plugins: {file}: no such file")
    name = f"rnnlab_plugin_{sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules:
        return
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        SourceFileLoader(name, str(path)).exec_module(module)
    except Exception as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}:{lines[-1]}" if lines else path  # a SyntaxError names its own line
        raise ConfigError(f"plugins: {place}: {type(error).__name__}: {error}") from error
