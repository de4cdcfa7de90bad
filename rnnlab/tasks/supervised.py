"""Predicting the class, the set of classes or the number that each row is labelled with."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torchmetrics import Metric

from rnnlab.data import Batch, LabelledData
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.base import Inputs
from rnnlab.tasks.objectives import OBJECTIVES
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask


class Supervised(ScoredTask):
    """Binary, multi-class, multi-label or regression, as the data's labels say.

    For a sequence, the model gives an output at every step, and their mean counts.
    """

    unit = "rows"

    def __init__(self, model: Module, data: LabelledData, all_probabilities: bool = False) -> None:
        super().__init__(model, data)
        if all_probabilities and data.targets.kind == "regression":
            raise ConfigError("task.all_probabilities: a regression has no probabilities")
        self.data = data
        self.objective = OBJECTIVES[data.targets.kind](data.targets)
        self.all_probabilities = all_probabilities

    @classmethod
    def sizes(cls, data: LabelledData) -> Sizes:
        return Sizes((data.example(),), data.num_keys, data.targets.output_size)

    def model_inputs(self, batch: Batch) -> Inputs:
        return Inputs((batch.rows,), batch.mask)

    def forward(self, batch: Batch) -> Tensor:
        """`[rows, outputs]`: logits, or standardised numbers."""
        outputs, _ = self.model_inputs(batch).run(self.model)
        if batch.mask is not None:
            mask = batch.mask[..., None]
            outputs = outputs.where(mask, 0).sum(0) / mask.sum(0)
        return outputs if batch.bases is None else outputs + batch.bases[:, None]

    def configure_optimizers(self) -> Any:
        # From zero, Adagrad moves a key seen once as far as one seen in every row, and rare keys
        # overfit. This start is the square of a gradient of one from a single row.
        rows = self.data.train_batch_size * self.trainer.accumulate_grad_batches
        self.optimization = self.optimization.with_defaults(initial_accumulator_value=rows**-2)
        return super().configure_optimizers()

    def training_losses(self, batch: Batch) -> tuple[Tensor, int]:
        assert batch.targets is not None
        losses = self.objective.losses(self(batch), batch.targets)
        return losses if batch.weights is None else losses * batch.weights, len(losses)

    def make_metrics(self) -> dict[str, Metric]:
        return {"loss": Ratio()} | self.objective.renew_metrics()

    def measure(self, batch: Batch, metrics: dict[str, Metric]) -> None:
        assert batch.targets is not None
        device = metrics["loss"].device
        outputs, targets = self(batch).to(device).double(), batch.targets.to(device)
        weights = self.objective.has_loss(targets).double()
        if batch.weights is not None:
            weights *= batch.weights.to(device)
        metrics["loss"].update(self.objective.losses(outputs, targets) @ weights, weights.sum())
        self.objective.update(outputs, targets)

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        if not metrics["loss"].count:
            split = "test" if self.trainer.testing else "val"
            raise ConfigError(f"data.{split}: no row has both a known label and any importance")
        return {"loss": float(metrics["loss"].compute())} | self.objective.scores()

    @torch.no_grad()
    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """A line for each row, in the file's order: label, probability, and the row's tag."""
        batch = None
        for batch, tags in self.data.read_unlabelled(path):
            outputs = self(self.transfer_batch_to_device(batch, self.device, 0)).cpu().double()
            lines = self._list_all(outputs) if self.all_probabilities else None
            for line, tag in zip(lines or self.objective.predictions(outputs), tags, strict=True):
                yield f"{line}\t{tag}" if tag else line
        if batch is None:
            raise ConfigError(f"{path}: the file has no rows")

    def _list_all(self, outputs: Tensor) -> Iterator[str]:
        spellings, chances = self.data.targets.spellings, self.objective.probabilities(outputs)
        for line, row in zip(self.objective.predictions(outputs), chances.tolist(), strict=True):
            pairs = (f"{label}:{chance:.6g}" for label, chance in zip(spellings, row, strict=True))
            yield "\t".join([line.partition("\t")[0], *pairs])
