"""The top level of a run's config."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rnnlab.registry import ConfigError


@dataclass(frozen=True, kw_only=True)
class Config:
    """A resolved config, in plain values. Each section is checked by whatever builds it."""

    seed: int = 0
    backend: Literal["auto", "compiled", "eager"] = "auto"
    plugins: list[str] = field(default_factory=list)
    data: dict[str, Any]
    task: dict[str, Any]
    model: dict[str, Any]
    optimizer: dict[str, Any]
    scheduler: dict[str, Any] | None = None
    early_stopping: dict[str, Any] | None = None
    trainer: dict[str, Any]

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise ConfigError(f"seed: must be from 0 to {2**32 - 1}, got {self.seed}")
