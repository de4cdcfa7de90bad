"""Public sets by name: `data.dataset` becomes the files of any data section."""

import gzip
import hashlib
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock

from rnnlab.data.base import Split
from rnnlab.kernels.cpu.cache import cache_root
from rnnlab.registry import ConfigError, blame, options, resolve_type, suggest, take_served

log = logging.getLogger(__name__)


class PublicFile(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class PublicSet:
    about: str
    credit: str
    terms: str
    folder: str
    files: dict[Split, PublicFile]
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Choice:
    dataset: str | None = None
    folder: Path | None = None


@cache
def public_sets() -> dict[str, PublicSet]:
    entries = yaml.safe_load(Path(__file__).with_name("public_sets.yaml").read_bytes())
    for name, entry in entries.items():
        entry.setdefault("folder", name)
        entry["files"] = {split: PublicFile(**file) for split, file in entry["files"].items()}
    return {name: PublicSet(**entry) for name, entry in entries.items()}


def with_public_files(section: Mapping[str, Any], splits: Collection[Split]) -> dict[str, Any]:
    """A data section with files in place of `dataset` and `folder`.

    Only those that `splits` need are fetched. A file that the section names wins, and its own
    `train` displaces the whole set: scores on the set's other files would pass for the user's.
    """
    section = dict(section)
    choice = take_served(section, _Choice)
    if choice.dataset is None:
        if choice.folder is not None:
            raise ConfigError("data.folder: needs data.dataset; for your own file, set data.train")
        return section
    if (public := public_sets().get(choice.dataset)) is None:
        advice = suggest(choice.dataset, public_sets())
        raise ConfigError(f"data.dataset: no public set {choice.dataset!r}. {advice}")
    if section.get("train") is not None:
        if "train" in splits:
            log.info("data.train is given, so no file of the set %s is used", choice.dataset)
        return section
    # A split with no file of its own is cut from the training file.
    needed = {s if s in public.files else "train" for s in splits if section.get(s) is None}
    for split, file in public.files.items():
        if section.get(split) is not None:
            continue
        if split not in needed:  # the data module must still know that the split has a file
            path = cache_root() / "public" / public.folder / file.name
        elif choice.folder is None:
            path = _download(file, cache_root() / "public" / public.folder)
        else:
            path = _find_copy(
                file, [Path(choice.folder, public.folder), Path(choice.folder)], split
            )
        section[split] = str(path)
    known = options(resolve_type(section, "data", "data"))
    return {key: value for key, value in public.options.items() if key in known} | section


def _download(file: PublicFile, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    if not (folder / file.name).exists():
        log.info("downloading %s", file.url)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{file.name}.lock"):  # the jobs of a sweep download it once
            return Path(pooch.retrieve(file.url, f"sha256:{file.sha256}", file.name, folder))
    except (OSError, ValueError) as error:  # the errors of `requests` are OSErrors
        raise ConfigError(
            f"data.dataset: cannot download {file.url} to {folder}. If you have a copy of "
            f"{file.name}, name its folder with data.folder=DIR. The cause: {error}"
        ) from error


def _find_copy(file: PublicFile, folders: list[Path], split: Split) -> Path:
    paths = (folder / f"{file.name}{suffix}" for folder in folders for suffix in ("", ".gz"))
    if (path := next((path for path in paths if path.is_file()), None)) is None:
        places = " or ".join(map(str, folders))
        raise ConfigError(f"data.folder: no {file.name} or {file.name}.gz in {places}")
    with blame(f"data.folder: {path}"):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise ConfigError(
            f"data.folder: {path} is not the published file: its SHA-256 differs from that of "
            f"{file.url}. To use it all the same, name it with data.{split}."
        )
    return path
