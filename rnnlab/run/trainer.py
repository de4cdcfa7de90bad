"""Lightning's trainer, from the `trainer` section of a config."""

import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from rnnlab.registry import ConfigError, construct
from rnnlab.run.signals import stopping_at_once
from rnnlab.run.strategy import OneMachine, SharedBatches

log = logging.getLogger(__name__)

_DEFAULT_EPOCHS = 10
_FOR_SCORING = (
    "precision",
    "limit_val_batches",
    "limit_test_batches",
    "inference_mode",
    "deterministic",
    "benchmark",
    "enable_model_summary",
)


def make_trainer(
    settings: dict[str, Any], callbacks: Sequence[Callback] = (), rank: int = 0
) -> Trainer:
    """A trainer that writes nothing and starts no process itself: the run does."""
    settings = {key: value for key, value in settings.items() if value is not None}
    settings.pop("enable_progress_bar", None)
    if settings.get("plugins") == []:  # any others would be objects, which no config can hold
        del settings["plugins"]
    if settings.get("max_steps", -1) == -1 and "max_time" not in settings:
        settings.setdefault("max_epochs", _DEFAULT_EPOCHS)
    if isinstance(settings.get("val_check_interval"), int):
        settings.setdefault("check_val_every_n_epoch", None)  # count steps across epochs
    strategy = str(settings.pop("strategy", "auto"))
    if strategy not in ("auto", "single_device") and not strategy.startswith("ddp"):
        raise ConfigError(f"trainer.strategy: got {strategy!r}; several devices are used by ddp")
    if settings.get("num_nodes", 1) != 1:
        raise ConfigError("trainer.num_nodes: a run uses the devices of one machine")

    def build(**more: Any) -> Trainer:
        silent = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        # Left to find Slurm, Lightning would take a job's other tasks for processes of this run.
        own = {"callbacks": list(callbacks), "plugins": [OneMachine(rank)], **silent, **more}
        return construct(Trainer, settings, "trainer", **own)

    trainer = build()
    if trainer.num_devices > 1:
        trainer = build(strategy=SharedBatches())
        if getattr(trainer, "_val_check_time_interval", None) is not None:
            raise ConfigError("trainer.val_check_interval: several devices need one in batches")
    # Lightning's handler of SIGTERM saves nothing, and hangs the processes that did not get it.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def scoring_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a run's settings that bear on its scores, and one device that this machine has."""
    kept = {key: settings[key] for key in _FOR_SCORING if key in settings}
    accelerator = "cpu" if settings.get("accelerator") == "cpu" else "auto"
    return kept | {"accelerator": accelerator, "devices": 1}


def settings_for_this_machine(settings: dict[str, Any]) -> dict[str, Any]:
    """A stored run's settings, without devices that are not here or places to write to."""
    settings = {k: v for k, v in settings.items() if k not in ("default_root_dir", "profiler")}
    try:
        make_trainer({key: settings.get(key) for key in ("accelerator", "devices")})
    except ConfigError, MisconfigurationException:
        log.warning("The devices that the run names are not here; it goes on with one that is")
        return settings | {"accelerator": "auto", "devices": 1}
    return settings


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
        with stopping_at_once(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Lightning's own use of PyTorch
            warnings.filterwarnings("ignore", "ReduceLROnPlateau cond")  # before any validation
            warnings.filterwarnings("ignore", ".*sync_dist=True")  # all processes log the same
            yield
    except MisconfigurationException as error:
        raise ConfigError(f"trainer: {error}") from error
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning disguises Ctrl-C
            raise KeyboardInterrupt from None
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def logged_scores(trainer: Trainer, split: str) -> dict[str, float]:
    """What the task logged in its latest pass over `split`."""
    metrics = trainer.callback_metrics
    return {name: float(value) for name, value in metrics.items() if name.startswith(f"{split}/")}
