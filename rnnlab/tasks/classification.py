"""Giving each text one label."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, functional
from torchmetrics import Metric
from torchmetrics import classification as metrics

from rnnlab.data.classification import ClassificationData, TextBatch
from rnnlab.data.table import csv_lines
from rnnlab.nn.pooling import Pool
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.base import Inputs
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Classification(ScoredTask):
    """The model gives `[batch, labels]`, or `[time, batch, labels]`, of which the mean counts.

    In training, each token is replaced by `<unk>` with the probability `word_dropout`.
    """

    unit = "texts"

    def __init__(
        self,
        model: Module,
        data: ClassificationData,
        word_dropout: float = 0.1,
        all_probabilities: bool = False,
    ) -> None:
        super().__init__(model, data)
        if not 0 <= word_dropout < 1:
            raise ConfigError(f"task.word_dropout: must lie from 0 to below 1, got {word_dropout}")
        self.data, self.word_dropout, self.all_probabilities = data, word_dropout, all_probabilities
        self._mean = Pool("mean")
        self._confusion: np.ndarray | None = None

    @classmethod
    def sizes(cls, data: ClassificationData) -> Sizes:
        tokens = torch.zeros(3, 2, dtype=torch.int64)
        return Sizes((tokens,), len(data.vocabulary), len(data.labels))

    def model_inputs(self, batch: TextBatch) -> Inputs:
        return Inputs((batch.tokens,), batch.mask)

    def forward(self, batch: TextBatch) -> Tensor:
        """`[batch, labels]` of logits."""
        logits, _ = self.model_inputs(batch).run(self.model)
        return logits if logits.dim() == 2 else self._mean(logits, mask=batch.mask)[0]

    def training_losses(self, batch: TextBatch) -> tuple[Tensor, int]:
        if self.word_dropout:
            dropped = torch.rand(batch.tokens.shape, device=self.device) < self.word_dropout
            tokens = batch.tokens.masked_fill(dropped, self.data.vocabulary.unknown)
            batch = batch._replace(tokens=tokens)
        losses = functional.cross_entropy(self(batch), batch.labels, reduction="none")
        return losses, len(losses)

    def make_metrics(self) -> dict[str, Metric]:
        count = len(self.data.labels) + len(self.data.unseen_labels)
        return {
            "loss": Ratio(),
            "accuracy": metrics.MulticlassAccuracy(count, average="micro", validate_args=False),
            "f1": metrics.MulticlassF1Score(count, average="macro", validate_args=False),
            "confusion": metrics.MulticlassConfusionMatrix(count, validate_args=False),
        }

    def measure(self, batch: TextBatch, metrics: dict[str, Metric]) -> None:
        """A label that training lacked counts as an error, and has no loss."""
        logits = self(batch).to(metrics["loss"].device).double()
        labels = batch.labels.to(logits.device)
        is_known = labels < logits.shape[1]
        losses = functional.cross_entropy(logits, labels * is_known, reduction="none")
        metrics["loss"].update(losses * is_known, is_known.sum())
        for name in ("accuracy", "f1", "confusion"):
            metrics[name].update(logits.argmax(1), labels)

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        self._confusion = metrics["confusion"].compute().cpu().numpy()
        return super().scores({name: m for name, m in metrics.items() if name != "confusion"})

    def figures(self) -> dict[str, "Figure"]:
        from rnnlab.tasks.plots import confusion_figure

        if self._confusion is None:
            return {}
        return {"confusion_matrix": confusion_figure(*self._occurring())}

    def tables(self) -> dict[str, str]:
        if self._confusion is None:
            return {}
        counts, labels = self._occurring()
        rows = ([label, *row] for label, row in zip(labels, counts.tolist(), strict=True))
        lines = csv_lines([["true \\ predicted", *labels], *rows])
        return {"confusion_matrix": "".join(f"{line}\n" for line in lines)}

    @torch.no_grad()
    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """A line for each row, in the file's order: the label and its probability."""
        labels = self.data.labels
        for stretch in self.data.read_unlabelled(path):
            places = np.concatenate([places for places, _ in stretch])
            batches = (self.transfer_batch_to_device(b, self.device, 0) for _, b in stretch)
            logits = torch.cat([self(batch).cpu() for batch in batches])
            for row in logits.double().softmax(1).numpy()[places.argsort()]:
                chances = [f"{row.max():.6g}"]
                if self.all_probabilities:
                    chances = [f"{label}:{p:.6g}" for label, p in zip(labels, row, strict=True)]
                yield "\t".join([labels[row.argmax()], *chances])

    def _occurring(self) -> tuple[np.ndarray, list[str]]:
        """The matrix and its labels, without those that only another split has."""
        assert self._confusion is not None
        labels = self.data.labels + self.data.unseen_labels
        kept = np.flatnonzero(
            (np.arange(len(labels)) < len(self.data.labels)) | self._confusion.any(1)
        )
        return self._confusion[np.ix_(kept, kept)], [labels[index] for index in kept]
