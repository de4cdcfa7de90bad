"""What an unfinished run's folder says of how to go on. None of it is executed."""

import json
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.logger import _flatten_dict
from omegaconf import OmegaConf
from torch.utils._pytree import tree_map_only

from rnnlab.registry import ConfigError
from rnnlab.run.checkpoint import DamagedError, check_version, read_checkpoint, trusted_config
from rnnlab.run.config import Config
from rnnlab.run.fingerprint import data_files
from rnnlab.run.folder import BEST, CONFIG, ENVIRONMENT, LAST
from rnnlab.run.limits import check_file

log = logging.getLogger(__name__)

# Where a run trains and how often it saves. With its files' places, all that may be edited.
_FREE = re.compile(
    r"plugins|checkpoint\..*|data\.folder|trainer\.(accelerator|devices|enable_progress_bar)"
)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{path}: damaged: {error}") from error


def stored_environment(folder: Path) -> dict[str, Any]:
    if not (path := folder / ENVIRONMENT).exists():
        return {}
    environment = read_json(path)
    check_version(environment.get("format_version"), path)
    return environment


def last_checkpoint(folder: Path) -> dict[str, Any] | None:
    """None if the run was stopped before its first."""
    if not (folder / LAST).exists() and not (folder / BEST).exists():
        return None
    from_best = ", or put a copy of best.ckpt in this file's place to go on from there"
    last = _read(folder / LAST, from_best if (folder / BEST).exists() else "")
    if "progress" not in last:
        last["progress"] = _progress_from_counters(last, folder)
    if last["progress"]["best_loss"] < math.inf:
        _read(folder / BEST)  # better now than when training is over
    return last


def _read(path: Path, other_way: str = "") -> dict[str, Any]:
    advice = f"Delete {path.parent} to have the run start again{other_way}."
    if not path.exists():
        raise ConfigError(f"{path}: missing. {advice}")
    try:
        return read_checkpoint(path)
    except DamagedError as error:
        raise ConfigError(f"{error}. {advice}") from error


def stored_config(folder: Path, last: dict[str, Any] | None, files: Mapping[str, str]) -> Config:
    """From `config.yaml`. It, or `files` by their keys in `data`, may tell of data that moved."""
    try:
        check_file(folder / CONFIG)
        tree = OmegaConf.to_container(OmegaConf.load(folder / CONFIG), resolve=False)
        stored = dict(tree_map_only(str, _unescape, tree))
        stored["data"] |= files
    except Exception as error:  # of the YAML parser, the decoder or OmegaConf
        raise ConfigError(f"{folder / CONFIG}: damaged: {error}") from error
    config = trusted_config(stored, last["user_types"] if last else ())
    if last is not None:
        began = trusted_config(last["config"], ())
        before, now = (_flatten_dict(asdict(c), delimiter=".") for c in (began, config))
        movable = data_files(began.data).keys() & data_files(config.data).keys()
        for key in sorted((before.keys() | now.keys()) - movable):
            if before.get(key) != now.get(key) and not _FREE.fullmatch(key):
                raise ConfigError(
                    f"{folder / CONFIG}: {key} was {before.get(key)!r} when the run began. Set it "
                    "back, or train this file as a new run."
                )
    return replace(config, plugins=stored.get("plugins") or [])


def _unescape(text: str) -> str:
    """Undo `escape_interpolations`. An interpolation stays text, so no resolver runs."""
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", text)


def _progress_from_counters(last: dict[str, Any], folder: Path) -> dict[str, Any]:
    """For one taken as a validation ended: a best checkpoint, or any of rnnlab 0.1."""
    log.warning(
        "This checkpoint holds no random numbers, carried state or digest of the data. The run "
        "goes on from its weights, but will not end with the bits of one that never stopped."
    )
    counters = last["loops"]["fit_loop"]
    batches = counters["epoch_loop.batch_progress"]
    ended = batches["is_last_batch"]
    best = read_checkpoint(folder)["scores"]
    return {
        "position": {
            "epoch": counters["epoch_progress"]["current"]["completed"] + ended,
            "batch": 0 if ended else batches["current"]["completed"],
            "batches_in_all": batches["total"]["completed"],
            "should_stop": False,
        },
        "processes": [],
        "validated_step": last["global_step"] if last["scores"] else None,
        "best_loss": best.get("val/loss", math.inf),
        "seconds": 0.0,
        "fingerprints": None,
    }
