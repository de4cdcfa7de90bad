"""The top level of a run's config."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from rnnlab.registry import ConfigError, construct, options


@dataclass(frozen=True, kw_only=True)
class Checkpointing:
    """The `checkpoint` section."""

    every_seconds: float | None = 300
    """The longest that a run trains without saving. With None, it saves only as it validates."""

    def __post_init__(self) -> None:
        if self.every_seconds is not None and not self.every_seconds >= 0:
            raise ConfigError(
                f"checkpoint.every_seconds: must be 0 or more, got {self.every_seconds}"
            )


@dataclass(frozen=True, kw_only=True)
class Config:
    """A resolved config, in plain values. Each section is checked by whatever builds it."""

    seed: int = 0
    backend: Literal["auto", "compiled", "eager"] = "auto"
    plugins: list[str] = field(default_factory=list)
    data: dict[str, Any]
    task: dict[str, Any]
    model: dict[str, Any]
    parameter_budget: int | None = None
    optimizer: dict[str, Any]
    scheduler: dict[str, Any] | None = None
    early_stopping: dict[str, Any] | None = None
    checkpoint: dict[str, Any] = field(default_factory=lambda: asdict(Checkpointing()))
    trainer: dict[str, Any]

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"seed: must be from 0 to {2**32 - 1}, got {self.seed}")
        self.checkpointing()

    def checkpointing(self) -> Checkpointing:
        return construct(Checkpointing, self.checkpoint, "checkpoint")


def path_options(cls: type) -> set[str]:
    """The keys of a data type that it declares to be paths."""
    annotations = {key: parameter.annotation for key, parameter in options(cls).items()}
    return {key for key, kind in annotations.items() if Path in (kind, *get_args(kind))}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
