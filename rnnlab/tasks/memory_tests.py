"""The adding and copying problems, each scored beside what no memory at all would score."""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torchmetrics import Metric

from rnnlab import nn
from rnnlab.data.memory_tests import AddingData, CopyingData, Problem
from rnnlab.nn.parts import is_batch_first
from rnnlab.registry import Sizes
from rnnlab.tasks.losses import step_losses
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask


class _MemoryTask(ScoredTask):
    """A subclass defines `forward`, `baseline_loss` and `answers`."""

    baseline_loss: float

    def __init__(self, model: Module, data: Any) -> None:
        super().__init__(model, data)
        if is_batch_first(model):
            raise ValueError("the model gets [time, batch], so nothing may be batch_first")
        self.data = data

    def answers(self, outputs: Tensor) -> Iterator[str]:
        raise NotImplementedError

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        return super().scores(metrics) | {"baseline_loss": self.baseline_loss}

    @torch.no_grad()
    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        # A list, so that a bad line stops the command before it has printed anything.
        for _, equally_long in groupby(list(self.data.read_inputs(path)), key=len):
            while rows := list(islice(equally_long, self.data.eval_batch_size)):
                inputs = torch.stack(rows, dim=1).to(self.device)
                exact = inputs.to(self.dtype) if inputs.is_floating_point() else inputs
                yield from self.answers(self(exact))


class Adding(_MemoryTask):
    """The squared error of the model's last output."""

    unit = "sequences"
    baseline_loss = 1 / 6
    """Of always answering 1: the variance of a sum of two uniform numbers."""

    @classmethod
    def sizes(cls, data: AddingData) -> Sizes:
        return Sizes((torch.zeros(4, 3, 2),), output_size=1)

    def forward(self, inputs: Tensor) -> Tensor:
        """`[batch]` sums, from a model that gives an output at every step or only at the last."""
        outputs, _ = nn.run_layer(self.model, inputs)
        return outputs[-1, :, 0] if outputs.dim() == 3 else outputs[:, 0]

    def training_losses(self, batch: Problem) -> tuple[Tensor, int]:
        return (self(batch.inputs) - batch.targets).square(), len(batch.targets)

    def make_metrics(self) -> dict[str, Metric]:
        return {"loss": Ratio()}

    def measure(self, batch: Problem, metrics: dict[str, Metric]) -> None:
        metrics["loss"].update(*self.training_losses(batch))

    def answers(self, outputs: Tensor) -> Iterator[str]:
        return (f"{total:.4f}" for total in outputs.tolist())


class Copying(_MemoryTask):
    """The mean cross-entropy of all steps, and the share of the items that come back right."""

    unit = "tokens"

    def __init__(self, model: Module, data: CopyingData) -> None:
        super().__init__(model, data)
        nn.check_causal(model, "a test of memory")
        # Of writing blanks until the cue, and then guessing.
        self.baseline_loss = data.items * math.log(data.symbols) / (data.length + 2 * data.items)

    @classmethod
    def sizes(cls, data: CopyingData) -> Sizes:
        cue = data.symbols + 1
        return Sizes((torch.full((4, 3), cue),), num_indices=cue + 1, output_size=cue)

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.run_layer(self.model, inputs)[0]

    def training_losses(self, batch: Problem) -> tuple[Tensor, int]:
        return step_losses(self(batch.inputs), batch.targets).sum(dim=0), batch.targets.numel()

    def make_metrics(self) -> dict[str, Metric]:
        return {"loss": Ratio(), "accuracy": Ratio()}

    def measure(self, batch: Problem, metrics: dict[str, Metric]) -> None:
        logits = self(batch.inputs)
        metrics["loss"].update(step_losses(logits, batch.targets))
        metrics["accuracy"].update(self._recalled(logits) == batch.targets[-self.data.items :])

    def answers(self, outputs: Tensor) -> Iterator[str]:
        return (" ".join(map(str, row)) for row in self._recalled(outputs).t().tolist())

    def _recalled(self, logits: Tensor) -> Tensor:
        return logits[-self.data.items :].argmax(dim=2)
