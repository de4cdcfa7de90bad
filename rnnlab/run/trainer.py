"""Lightning's trainer, from the `trainer` section of a config."""

import logging
import math
import signal
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from rnnlab.registry import ConfigError, construct

_DEFAULT_EPOCHS = 10


def make_trainer(settings: dict[str, Any], callbacks: Sequence[Callback] = ()) -> Trainer:
    """A trainer that writes nothing itself: the run's callbacks do."""
    settings = {key: value for key, value in settings.items() if value is not None}
    settings.pop("enable_progress_bar", None)
    if settings.get("max_steps", -1) == -1 and "max_time" not in settings:
        settings.setdefault("max_epochs", _DEFAULT_EPOCHS)
    if isinstance(settings.get("val_check_interval"), int):
        settings.setdefault("check_val_every_n_epoch", None)  # count steps across epochs
    trainer = construct(
        Trainer,
        settings,
        "trainer",
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    if trainer.world_size > 1:
        raise ConfigError("trainer.devices: a run uses one device")
    return trainer


def check_validation_interval(trainer: Trainer, batches: Iterable[Any]) -> None:
    """Lightning finds these faults only once the run is under way."""
    interval = trainer.val_check_interval
    within_epoch = trainer.check_val_every_n_epoch is not None
    limit = len(batches) if within_epoch and isinstance(batches, Sized) else math.inf
    if isinstance(interval, int) and not 1 <= interval <= limit:
        raise ConfigError(
            f"trainer.val_check_interval: got {interval}; it must be at least 1 and, with "
            "check_val_every_n_epoch, at most the number of batches in an epoch"
        )


@contextmanager
def lightning() -> Iterator[None]:
    """Run Lightning without its banners, and with its complaints as config errors."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Lightning's own use of PyTorch
            warnings.filterwarnings("ignore", "ReduceLROnPlateau cond")  # before any validation
            yield
    except MisconfigurationException as error:
        raise ConfigError(f"trainer: {error}") from error
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning disguises Ctrl-C
            raise KeyboardInterrupt from None
        if isinstance(error, SIGTERMException):  # whose status would be 0
            error.code = 128 + signal.SIGTERM
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def logged_scores(trainer: Trainer, split: str) -> dict[str, float]:
    """What the task logged in its latest pass over `split`."""
    metrics = trainer.callback_metrics
    return {name: float(value) for name, value in metrics.items() if name.startswith(f"{split}/")}
