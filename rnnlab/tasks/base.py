"""What a run needs of any task."""

import math
from typing import Any

from pytorch_lightning import LightningModule
from torch import Tensor
from torch.nn import Module

from rnnlab.data import DataModule
from rnnlab.registry import Sizes
from rnnlab.tasks.optimization import Optimization


class Task(LightningModule):
    """A model and what to do with it. A subclass's constructor takes `model` and `data` first.

    `training_step` returns `{"loss": the mean, "count": the number of targets}`. Validation logs
    `val/loss`, which picks the best checkpoint, and any other scores; testing logs `test/...`.
    """

    registry_kind = "task"
    unit = "examples"
    """What `count` counts, for the throughput."""
    optimization: Optimization

    def __init__(self, model: Module, data: DataModule) -> None:
        super().__init__()
        self.model = model

    @classmethod
    def sizes(cls, data: Any) -> Sizes:
        """What the builder must know to size a model for this task and data."""
        raise NotImplementedError

    def model_inputs(self, batch: Any) -> tuple[Tensor, ...]:
        """The arguments that the model gets for a batch."""
        return (batch[0],)

    def predict_text(self, text: str, seed: int) -> str:
        """What `rnnlab predict` prints for a file that holds `text`."""
        raise NotImplementedError

    def sample(self, seed: int) -> str | None:
        """Something to show of the model during and after training, if the task has any."""
        return None

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(self.parameters(), self._training_length)

    def _training_length(self, interval: str) -> float:
        trainer = self.trainer
        trainer.fit_loop.setup_data()  # Lightning counts the batches only after this hook
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        return trainer.estimated_stepping_batches / (per_epoch if interval == "epoch" else 1)
