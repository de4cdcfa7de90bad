"""What a run needs of any task."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, distributed
from torch.nn import Module
from torch.optim import Optimizer

from rnnlab import nn, optim
from rnnlab.data import DataModule
from rnnlab.data.batches import Share
from rnnlab.registry import Sizes
from rnnlab.tasks.optimization import Optimization, gradient_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Inputs(NamedTuple):
    """What a model gets for one batch."""

    args: tuple[Any, ...]
    mask: Tensor | None = None

    def run(self, model: Module, state: Any = None) -> tuple[Any, Any]:
        return nn.run_layer(model, *self.args, state=state, mask=self.mask)


class Task(LightningModule):
    """A model and what to do with it. A subclass's constructor takes `model` and `data` first.

    A subclass defines `training_losses`. Validation logs `val/loss`, which picks the best
    checkpoint, and any other scores; testing logs `test/...`.
    """

    registry_kind = "task"
    unit = "examples"
    """What `count` counts, for the throughput."""
    optimization: Optimization
    carried: Any = None
    """Tensors that training carries from batch to batch. A checkpoint keeps them."""
    share: Share | None = None
    """While several processes work on a batch: this one's part of it."""

    def __init__(self, model: Module, data: DataModule) -> None:
        super().__init__()
        self.model = model
        self._has_new_score = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Lightning sets it 44 times a step, and `Module` is slow.
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    @classmethod
    def sizes(cls, data: Any) -> Sizes:
        """What the builder must know to size a model for this task and data."""
        raise NotImplementedError

    def model_inputs(self, batch: Any) -> Inputs:
        return Inputs((batch[0],))

    def training_losses(self, batch: Any) -> tuple[Tensor, int | Tensor]:
        """The total loss of each row of the batch, and the number of targets in all."""
        raise NotImplementedError

    def training_step(self, batch: Any) -> dict[str, Any]:
        """The mean loss, plus the model's penalties. Samplers are rewarded for a low loss."""
        with nn.Tape() as tape:
            losses, count = self.training_losses(batch)
        total, rows, penalty = losses.sum(), len(losses), tape.penalty()
        if self.share is None:
            value, weight = None, 1.0
        else:
            # Gradients are averaged over the processes, and the batch's is the sum of theirs.
            rows, weight = self.share.total, distributed.get_world_size() * bool(self.share.rows)
            penalty = penalty * (self.share.rows / rows)
            total, count, penalties = self._sum_shares(total, count, penalty)
            value = total / count + penalties
        loss = losses.sum() / count
        if tape.log_probs:
            # The baseline is the mean of the other rows, which a row's own samples do not affect.
            others = (total - losses) / max(1, rows - 1)
            surrogate = tape.reinforce(others - losses) / count
            loss = loss + (surrogate - surrogate.detach())
        if isinstance(penalty, Tensor):
            loss = loss + penalty
        if value is not None:  # every process reports the whole batch's loss
            loss = value.to(loss.dtype) + weight * (loss - loss.detach())
        if isinstance(on_weights := nn.weight_penalty(self.model), Tensor):
            loss = loss + on_weights
        return {"loss": loss, "count": count}

    @torch.no_grad()
    def _sum_shares(self, *numbers: Tensor | float) -> Tensor:
        sums = torch.zeros(len(numbers), dtype=torch.float64, device=self.device)
        for place, number in enumerate(numbers if self.share and self.share.rows else ()):
            sums[place] = number
        distributed.all_reduce(sums)
        return sums

    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """The lines that `rnnlab predict` prints for a file."""
        raise NotImplementedError

    def sample(self, seed: int) -> str | None:
        """Something to show of the model during and after training, if the task has any."""
        return None

    def figures(self) -> dict[str, "Figure"]:
        """Plots of the latest validation or test pass, by name, for TensorBoard and the folder."""
        return {}

    def tables(self) -> dict[str, str]:
        """Tables of that same pass, by name, as CSV text for the folder."""
        return {}

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(self.parameters(), self._training_length)

    def on_validation_end(self) -> None:
        self._has_new_score = not self.trainer.sanity_checking

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """A scheduler that watches the validation loss sees each of its values once."""
        if metric is None or self._has_new_score:
            super().lr_scheduler_step(scheduler, metric)
        self._has_new_score = False

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning's own refuses a sparse gradient, and a fused optimiser under autocast."""
        if not gradient_clip_val:
            return
        parameters = list(self.trainer.precision_plugin.main_params(optimizer))
        is_sparse = any(p.grad is not None and p.grad.is_sparse for p in parameters)
        if self.device.type != "cpu" and not is_sparse:  # There the gradients may still be scaled.
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)
        elif gradient_clip_algorithm == "value":
            for values in gradient_values(parameters):
                values.clamp_(-gradient_clip_val, gradient_clip_val)
        else:
            optim.clip_grad_norm_(parameters, gradient_clip_val)

    def _training_length(self, interval: str) -> float:
        trainer = self.trainer
        trainer.fit_loop.setup_data()  # Lightning counts the batches only after this hook
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        return trainer.estimated_stepping_batches / (per_epoch if interval == "epoch" else 1)
