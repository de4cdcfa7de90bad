"""The files of one export: all of them, checked, or none."""

import json
import math
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

import rnnlab
from rnnlab.registry import ConfigError
from rnnlab.run.export.forms import Export

_MARK = "rnnlab_export"
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Exported:
    files: dict[Path, dict[str, Any]]
    """Each ONNX file, with the description of its inputs and outputs."""
    description: Path
    error: float
    """The largest seen between onnxruntime and the model, relative to the size of the result."""
    no_step: str | None


def check_ready(path: Path) -> None:
    """What can be refused before any work."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise ConfigError(
            f"exporting needs {', '.join(missing)}; install with: pip install 'rnnlab[export]'"
        )
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise ConfigError(f"{path}: name a file that ends in .onnx")
    _earlier_files(path)


def write(export: Export, path: Path, about: dict[str, Any]) -> Exported:
    """`path`, the other forms beside it, and a JSON file that describes them and holds `about`."""
    from rnnlab.run.export.convert import convert

    earlier, notes = _earlier_files(path), path.with_suffix(".json")
    forms = {path.with_stem(path.stem + ending): form for ending, form in export.forms.items()}
    for file in forms.keys() - earlier - {path}:
        if file.exists():
            raise _taken(file)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".export-", dir=path.parent) as name:
            staging = Path(name)
            results = {file: convert(form, staging / file.name) for file, form in forms.items()}
            files = {file: description for file, (description, _) in results.items()}
            content = {
                _MARK: _FORMAT_VERSION,
                "rnnlab": rnnlab.__version__,
                "files": {file.name: description for file, description in files.items()},
                **({"no_step": export.no_step} if export.no_step else {}),
                **about,
            }
            text = json.dumps(_plain(content), indent=1, allow_nan=False)
            (staging / notes.name).write_text(f"{text}\n", encoding="utf-8")
            # Weights past 1.5 GB lie in files of their own. The main file comes last.
            for staged in sorted(staging.iterdir(), key=lambda file: file.name == path.name):
                staged.replace(path.with_name(staged.name))
        for stale in earlier - forms.keys():  # or it would pass for a step of the new model
            stale.unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    return Exported(files, notes, max(error for _, error in results.values()), export.no_step)


def _earlier_files(path: Path) -> set[Path]:
    """Those of an earlier export to `path`, which may be replaced."""
    notes = path.with_suffix(".json")
    if not notes.exists():
        return set()
    try:
        content = json.loads(notes.read_bytes())
        names = content["files"] if content[_MARK] else ()
    except OSError, ValueError, LookupError, TypeError:
        raise _taken(notes) from None
    return {f for f in path.parent.iterdir() if f.name in names and f.stem.startswith(path.stem)}


def _taken(file: Path) -> ConfigError:
    return ConfigError(f"{file}: the export would replace this file; choose another name")


def _plain(value: Any) -> Any:
    """Strict JSON has no infinity, so that is text, which NumPy and `float` read back."""
    if isinstance(value, Tensor):
        return value.tolist() if torch.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
