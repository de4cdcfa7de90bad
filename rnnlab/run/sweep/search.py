"""The `search` section of an experiment: how points are chosen, judged and given up."""

import re
from dataclasses import dataclass
from typing import Literal

from rnnlab.registry import ConfigError
from rnnlab.run.sweep.record import Direction

_DEFAULT_TRIALS = 20
_DIRECTIONS: dict[Direction, set[str]] = {
    "minimize": {"loss", "perplexity", "bpc", "error", "mse", "mae", "rmse", "wer", "per", "edit"},
    "maximize": {"accuracy", "f1", "precision", "recall", "auc", "auroc", "r2", "match", "bleu"},
}


@dataclass(frozen=True, kw_only=True)
class Search:
    """See docs/sweeps.md for each key."""

    sampler: Literal["grid", "random", "tpe"] = "grid"
    trials: int | None = None
    seconds: float | None = None
    metric: str = "val/loss"
    direction: Direction | None = None
    prune: bool = False
    leaders: int = 3
    warmup: int = 0
    seed: int = 0
    storage: str | None = None
    study: str | None = None

    def __post_init__(self) -> None:
        for key, least in {"trials": 1, "seconds": 0, "leaders": 1, "warmup": 0, "seed": 0}.items():
            if (value := getattr(self, key)) is not None and not value >= least:
                raise ConfigError(f"search.{key}: must be at least {least}, got {value}")
        if not self.metric.startswith("val/"):
            raise ConfigError(
                f"search.metric: must be a validation score, such as val/loss, got {self.metric}. "
                "A test score that has guided a choice no longer says how good the model is."
            )
        for key in ("trials", "storage", "study"):
            if self.sampler == "grid" and getattr(self, key) is not None:
                raise ConfigError(f"search.{key}: needs search=tpe or search=random")
        self.goal()

    def goal(self) -> Direction:
        """The direction that is given, or else the one that the metric's name implies."""
        words = set(re.split(r"[\W_]", self.metric))
        implied = [direction for direction, names in _DIRECTIONS.items() if words & names]
        if self.direction is None and len(implied) != 1:
            raise ConfigError(
                f"search.direction: say whether to minimize or maximize {self.metric}"
            )
        return self.direction or implied[0]

    def budget(self) -> int | None:
        """The number of points to try, unless only time ends the search."""
        return _DEFAULT_TRIALS if self.trials is None and self.seconds is None else self.trials
