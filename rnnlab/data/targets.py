"""From a file's labels to what a model learns: classes, sets of classes, or numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.labels import MOST_CLASSES, WORDS, Labels
from rnnlab.registry import ConfigError

Kind = Literal["binary", "multiclass", "multilabel", "regression"]

# Whole numbers with gaps between them are taken for classes only if they are few, and each common.
_FEW_CLASSES = 20
_ROWS_PER_CLASS = 5


@dataclass(frozen=True)
class Targets:
    """What was fitted to the training labels. The class `len(classes)` stands for all others."""

    kind: Kind
    classes: list[float] = field(default_factory=list)
    """In ascending order; of two, the second is the positive one."""
    spellings: list[str] = field(default_factory=list)
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def fit(
        cls, labels: Labels, rows: Iterable[np.ndarray], kind: Kind | None, source: Path | str
    ) -> Self:
        """`rows` are those to train on. Without a `kind`, it is inferred."""
        spellings = labels.summary.spellings
        kind = kind or _infer_kind(labels, source)
        cls(kind).check(labels, source)
        if kind == "regression":
            mean, deviation = _moments(labels.values[part] - labels.bases[part] for part in rows)
            return cls(kind, mean=mean, deviation=deviation or 1.0)
        least = 1 if kind == "multilabel" else 2
        most = 2 if kind == "binary" else MOST_CLASSES
        if not least <= len(spellings) <= most:
            wanted = "two" if kind == "binary" else f"{least} to {most:,}"
            raise ConfigError(
                f"{source}: {kind} targets need {wanted} different labels, got {_list(spellings)}"
            )
        classes = sorted(spellings)
        return cls(kind, classes, [spellings[value] for value in classes])

    @property
    def output_size(self) -> int:
        return 1 if self.kind in ("binary", "regression") else len(self.classes)

    def describe(self) -> str:
        if self.kind == "regression":
            return f"regression (mean {self.mean:.4g}, deviation {self.deviation:.4g})"
        return f"{self.kind} ({_list(dict(zip(self.classes, self.spellings, strict=True)))})"

    def check(self, labels: Labels, source: Path | str) -> None:
        """Refuse a file whose rows cannot be scored as this kind."""
        summary = labels.summary
        if self.kind != "multilabel" and summary.unlabelled_line:
            raise ConfigError(
                f"{source}:{summary.unlabelled_line}: this row has no label. Only `rnnlab predict` "
                "and data.kind=multilabel take such rows."
            )
        if self.kind != "multilabel" and summary.multiple_line:
            raise ConfigError(
                f"{source}:{summary.multiple_line}: several labels, but the targets are {self.kind}"
            )
        if self.kind == "regression" and (word := max(summary.spellings)) >= WORDS:
            raise ConfigError(
                f"{source}: regression needs numbers, got {summary.spellings[word]!r}"
            )
        if self.classes and summary.spellings.keys().isdisjoint(self.classes):
            raise ConfigError(
                f"{source}: none of its labels ({_list(summary.spellings)}) occurs in training, "
                f"which is {self.describe()}"
            )
        if not summary.total_weight:
            raise ConfigError(f"{source}: every importance weight is zero")

    def unseen(self, labels: Labels) -> str | None:
        """Those of a file's labels that training lacked."""
        spellings = labels.summary.spellings
        others = {value: spellings[value] for value in spellings.keys() - set(self.classes)}
        return _list(others) if others and self.classes else None

    def encode(self, labels: Labels, rows: np.ndarray) -> Tensor:
        """`[rows]` of classes or of standardised numbers, or `[rows, classes + 1]` of booleans."""
        if self.kind == "regression":
            standard = (labels.values[rows] - self.mean) / self.deviation
            return torch.from_numpy(standard)
        if self.kind != "multilabel":
            return torch.from_numpy(self._indices(labels.values[rows]))
        firsts = labels.starts[rows]
        counts = labels.starts[rows + 1] - firsts
        owners = np.arange(len(rows)).repeat(counts)
        places = np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners]
        present = np.zeros((len(rows), len(self.classes) + 1), bool)
        present[owners, self._indices(labels.values[places])] = True
        return torch.from_numpy(present)

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.array([*self.classes, np.inf])

    def _indices(self, values: np.ndarray) -> np.ndarray:
        nearest = self._sorted.searchsorted(values)
        return np.where(self._sorted[nearest] == values, nearest, len(self.classes))


def _infer_kind(labels: Labels, source: Path | str) -> Kind:
    spellings = labels.summary.spellings
    count = len(spellings)
    if labels.summary.multiple_line:
        if all(value.is_integer() for value in spellings):
            return "multilabel"
    elif count <= 2:
        return "binary"
    elif max(spellings) >= WORDS:
        if labels.rows >= 2 * count or count <= _FEW_CLASSES:
            return "multiclass"
    elif not all(value.is_integer() for value in spellings):
        return "regression"
    else:
        numbered = min(spellings) in (-1, 0, 1) and max(spellings) - min(spellings) == count - 1
        few, common = count <= _FEW_CLASSES, labels.rows >= _ROWS_PER_CLASS * count
        if numbered + few + common >= 2:
            return "multiclass"
    raise ConfigError(
        f"{source}: cannot tell what kind of targets these are: {labels.rows:,} rows have the "
        f"labels {_list(spellings)}. Set data.kind to multiclass, multilabel or regression."
    )


def _moments(parts: Iterable[np.ndarray]) -> tuple[float, float]:
    """The mean and the standard deviation of all the parts together."""
    counts, means, variances = np.array([(len(p), p.mean(), p.var()) for p in parts]).T
    mean = np.average(means, weights=counts)
    return float(mean), float(np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5)


def _list(spellings: dict[float, str]) -> str:
    shown = ", ".join(spellings[value][:20] for value in sorted(spellings)[:8])
    count = f"{len(spellings):,}" if len(spellings) <= MOST_CLASSES else f"over {MOST_CLASSES:,}"
    return f"{shown}, ... ({count} in all)" if len(spellings) > 8 else shown or "none"
