"""A report's folder. Only what an earlier report wrote, and no one has changed, is replaced."""

import json
from collections.abc import Collection, Sequence
from hashlib import sha256
from itertools import count
from pathlib import Path

from rnnlab.registry import ConfigError
from rnnlab.run.folder import CONFIG, replacing, write_json
from rnnlab.run.report.page import page
from rnnlab.run.report.ranking import Comparison
from rnnlab.run.report.sheets import points_csv, runs_csv

_DIGESTS = ".report.json"


def write_report(comparisons: Sequence[Comparison], folder: Path, is_named: bool) -> list[Path]:
    """If a file is in the way, a folder that the user named is refused; another gets a number."""
    best = {
        number: (
            "best.yaml" if len(comparisons) == 1 else f"best_{number}.yaml",
            (run.folder / CONFIG).read_text(encoding="utf-8"),
        )
        for number, comparison in enumerate(comparisons, 1)
        if (run := comparison.best_run())
    }
    texts = {
        "report.html": page(comparisons, best),
        "report.csv": points_csv(comparisons),
        "runs.csv": runs_csv(comparisons),
        **dict(best.values()),
    }
    contents = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    try:
        numbered = (folder.with_name(f"{folder.name}-{n}") for n in count(2))
        target = folder
        while obstacle := _in_the_way(target, contents):
            if is_named:
                raise ConfigError(
                    f"{obstacle}: the report would replace this file; name another --output"
                )
            target = next(numbered)
        for stale in _own_files(target) - contents.keys():
            (target / stale).unlink()
        for name, content in contents.items():
            with replacing(target / name) as file:
                file.write(content)
        write_json(target / _DIGESTS, {name: _digest(data) for name, data in contents.items()})
    except OSError as error:
        cause = f"{folder}: {error.strerror}" if error.strerror else error
        raise ConfigError(f"{cause}; name another --output") from error
    return [target / name for name in contents]


def _in_the_way(folder: Path, names: Collection[str]) -> Path | None:
    if folder.is_file():
        return folder
    own = _own_files(folder)
    return next((folder / n for n in names if n not in own and (folder / n).exists()), None)


def _own_files(folder: Path) -> set[str]:
    try:
        digests = dict(json.loads((folder / _DIGESTS).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return set()
    listed = (file for file in folder.iterdir() if file.name in digests)
    return {file.name for file in listed if _digest(file.read_bytes()) == digests[file.name]}


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()
