"""Scoring a trained run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rnnlab.data import Split
from rnnlab.run.checkpoint import restore
from rnnlab.run.overrides import parse_overrides
from rnnlab.run.trainer import lightning, logged_scores, make_trainer

log = logging.getLogger(__name__)

_SCORED: tuple[Split, ...] = ("val", "test")


@lightning()
def evaluate(run: str | Path, words: Sequence[str] = ()) -> dict[str, float]:
    """Score the files that the overrides name, or else the run's own validation and test data."""
    given = {override.key_or_group for override in parse_overrides(words) if override.value()}
    splits = [split for split in _SCORED if f"data.{split}" in given] or _SCORED
    task, data, config = restore(run, words, splits)
    log.info("%s", data.describe())
    trainer = make_trainer(config.trainer)
    scores: dict[str, float] = {}
    for split in data.batches:
        score = trainer.validate if split == "val" else trainer.test
        score(task, datamodule=data, verbose=False)
        scores |= logged_scores(trainer, split)
    return scores
