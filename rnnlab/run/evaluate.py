"""Scoring a trained run."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from rnnlab.data import DataModule, Split
from rnnlab.registry import ConfigError
from rnnlab.run.checkpoint import restore
from rnnlab.run.overrides import parse_overrides
from rnnlab.run.trainer import lightning, logged_scores, make_trainer
from rnnlab.tasks import Task

log = logging.getLogger(__name__)

_SCORED: tuple[Split, ...] = ("val", "test")


@lightning()
def evaluate(run: str | Path, words: Sequence[str] = ()) -> dict[str, float]:
    """Score the files that the overrides name, or else the run's own validation and test data."""
    given = {override.key_or_group for override in parse_overrides(words) if override.value()}
    named = [split for split in _SCORED if f"data.{split}" in given]
    task, data, config = restore(run, words, named or _SCORED)
    for split in named:  # the run's own limit would leave part of the file out, without a word
        if f"trainer.limit_{split}_batches" not in given:
            config.trainer.pop(f"limit_{split}_batches", None)
    log.info("%s", data.describe())
    return score(task, data, data.batches, config.trainer, config.seed)


def score(
    task: Task, data: DataModule, splits: Iterable[Split], settings: dict[str, Any], seed: int
) -> dict[str, float]:
    """One pass over each of `splits`, on one device."""
    trainer = make_trainer(settings)
    if trainer.num_devices > 1:
        raise ConfigError("trainer.devices: scoring uses one device")
    scores: dict[str, float] = {}
    for split in splits:
        torch.manual_seed(seed)  # for a model that samples even as it is scored
        run_pass = trainer.validate if split == "val" else trainer.test
        run_pass(task, datamodule=data, verbose=False)
        scores |= logged_scores(trainer, split)
    return scores
