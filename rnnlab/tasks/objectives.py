"""The loss, the scores and the printed prediction of each kind of target.

A model's `outputs` are `[rows, size]`. The class after the last stands for labels that training
lacked: no prediction can be right about one, and no loss is defined for it.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import MeanSquaredError, Metric
from torchmetrics import classification as metrics

from rnnlab.data.targets import Kind, Targets


class Objective:
    """Scores add up from one call of `renew_metrics` to the next."""

    def __init__(self, targets: Targets) -> None:
        self.targets = targets
        self.unseen = len(targets.classes)
        self.renew_metrics()

    def renew_metrics(self) -> dict[str, Metric]:
        self.metrics = self._metrics()
        return self.metrics

    def _metrics(self) -> dict[str, Metric]:
        raise NotImplementedError

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One for each row."""
        raise NotImplementedError

    def has_loss(self, targets: Tensor) -> Tensor:
        return torch.ones(len(targets), dtype=torch.bool, device=targets.device)

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        raise NotImplementedError

    def scores(self) -> dict[str, float]:
        return {name: float(self.metrics[name].compute()) for name in self._defined()}

    def _defined(self) -> list[str]:
        return list(self.metrics)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """`[rows, classes]`."""
        raise NotImplementedError

    def predictions(self, outputs: Tensor) -> Iterator[str]:
        raise NotImplementedError


class _MacroF1(Metric):
    """The mean over the classes that occur or are predicted. `MulticlassF1Score` gives the same,
    through a confusion matrix that would take 34 GB for 65,536 classes."""

    hits: Tensor
    mentions: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        for name in ("hits", "mentions"):
            self.add_state(name, torch.zeros(classes, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, predicted: Tensor, targets: Tensor) -> None:
        self.hits += targets[predicted == targets].bincount(minlength=len(self.hits))
        self.mentions += torch.cat([predicted, targets]).bincount(minlength=len(self.hits))

    def compute(self) -> Tensor:
        return (2 * self.hits / self.mentions).nanmean()


class Multiclass(Objective):
    def _metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": metrics.MulticlassAccuracy(self.unseen + 1, average="micro"),
            "f1": _MacroF1(self.unseen + 1),
        }

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(
            outputs, targets, ignore_index=self.unseen, reduction="none"
        )

    def has_loss(self, targets: Tensor) -> Tensor:
        return targets != self.unseen

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        for metric in self.metrics.values():
            metric.update(outputs.argmax(1), targets)

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def predictions(self, outputs: Tensor) -> Iterator[str]:
        chances, classes = self.probabilities(outputs).max(1)
        for index, chance in zip(classes.tolist(), chances.tolist(), strict=True):
            yield f"{self.targets.spellings[index]}\t{chance:.6g}"


class Binary(Multiclass):
    """One output: the log-odds of the second class."""

    def _metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": super()._metrics()["accuracy"],
            "auc": metrics.BinaryAUROC(ignore_index=self.unseen),
            "f1": metrics.BinaryF1Score(ignore_index=self.unseen),
        }

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs[:, 0], targets.to(outputs.dtype), reduction="none"
        )

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        predicted = (outputs[:, 0] > 0).long()
        self.metrics["accuracy"].update(predicted, targets)
        self.metrics["f1"].update(predicted, targets)
        # It needs numbers from 0 to 1, and a sigmoid would round confident rows into ties.
        self.metrics["auc"].update(functional.softsign(outputs[:, 0]) / 2 + 0.5, targets)

    def _defined(self) -> list[str]:
        counts: Any = self.metrics["f1"]
        has_both = counts.tp + counts.fn and counts.tn + counts.fp
        return [name for name in self.metrics if has_both or name != "auc"]

    def probabilities(self, outputs: Tensor) -> Tensor:
        return torch.cat([-outputs, outputs], dim=1).sigmoid()


class Multilabel(Objective):
    def _metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": metrics.MultilabelExactMatch(self.unseen + 1),
            "f1": metrics.MultilabelF1Score(self.unseen + 1, average="micro"),
        }

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            outputs, targets[:, :-1].to(outputs.dtype), reduction="none"
        ).mean(1)

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        for metric in self.metrics.values():
            metric.update(functional.pad(outputs > 0, (0, 1)).long(), targets.long())

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def predictions(self, outputs: Tensor) -> Iterator[str]:
        for row in outputs:
            chosen = (row > 0).nonzero()[:, 0]
            labels = ",".join(self.targets.spellings[index] for index in chosen.tolist())
            chances = ",".join(f"{chance:.6g}" for chance in row[chosen].sigmoid().tolist())
            yield f"{labels}\t{chances}"


class Regression(Objective):
    """The model and its loss see standardised targets; `rmse` and predictions have units."""

    def _metrics(self) -> dict[str, Metric]:
        return {"rmse": MeanSquaredError(squared=False).set_dtype(torch.float64)}

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[:, 0] - targets.to(outputs.dtype)).square()

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        deviation = self.targets.deviation
        self.metrics["rmse"].update(outputs[:, 0] * deviation, targets * deviation)

    def predictions(self, outputs: Tensor) -> Iterator[str]:
        numbers = outputs[:, 0] * self.targets.deviation + self.targets.mean
        # Seven digits of the spread, however far from zero the targets lie.
        digits = 7 + int(math.log10(1 + abs(self.targets.mean) / self.targets.deviation))
        return (f"{number:.{min(digits, 17)}g}" for number in numbers.tolist())


OBJECTIVES: dict[Kind, type[Objective]] = {
    "binary": Binary,
    "multiclass": Multiclass,
    "multilabel": Multilabel,
    "regression": Regression,
}
