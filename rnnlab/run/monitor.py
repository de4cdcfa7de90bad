"""Watching a run: the progress bar and TensorBoard."""

import math
import struct
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.utilities.seed import isolate_rng
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.nn.utils import get_total_norm
from torch.optim import Optimizer
from torch.utils.tensorboard import summary
from tqdm import tqdm

from rnnlab.run.config import Config
from rnnlab.run.events import Events, rewind
from rnnlab.run.hparams import Varied, hparams_records
from rnnlab.run.trainer import logged_scores
from rnnlab.tasks.optimization import gradient_values

_BAR = "{percentage:3.0f}%|{bar}| step {n_fmt}/{total_fmt}, {remaining} left{postfix}"
_STEPS_BETWEEN_SAMPLES = 100  # or a run with very short epochs would mostly write samples


def format_scores(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:#.5g}" for name, value in scores.items())


class Monitor(Callback):
    """Reports every `trainer.log_every_n_steps` steps, and after each validation.

    It takes the loss from the step's result, since `self.log` costs as much as a small step. The
    sums stay on the device between reports, so that a step does not wait for it.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.varied: Varied = {}
        """The settings that differ between the trials of this run's sweep."""
        self.samples: dict[int, str | None] = {}
        """The latest, by its step."""
        self._sampled_step = -math.inf
        self._optimizer_values: dict[str, float] = {}
        self._total_loss: Any = 0.0
        self._count: Any = 0
        self._seconds = 0.0
        self._bar = tqdm(disable=True)

    def open(self, folder: Path, last: dict[str, Any] | None) -> None:
        """Begin the curves, or go on with them from the checkpoint `last`."""
        state = {"events": {}} if last is None else last["callbacks"].get(self.state_key)
        if state is not None:
            rewind(folder, state["events"])
        self._events = Events(folder, 0 if last is None else last["global_step"] + 1)

    def close(self) -> None:
        self._bar.close()
        self._events.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "events": self._events.sizes(),
            "sampled_step": self._sampled_step,
            "sums": (float(self._total_loss), float(self._count), self._seconds),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._sampled_step = state_dict["sampled_step"]
        self._total_loss, self._count, self._seconds = state_dict["sums"]

    def on_train_start(self, trainer: Trainer, task: Any) -> None:
        steps = trainer.estimated_stepping_batches
        self._bar = tqdm(
            total=int(steps) if 0 <= steps < math.inf else None,
            initial=trainer.global_step,
            bar_format=_BAR,
            disable=not self.config.trainer.get("enable_progress_bar", True),
            mininterval=0.2 if sys.stderr.isatty() else 10,
            smoothing=0.1,
        )

    def on_train_batch_start(self, trainer: Trainer, task: Any, batch: Any, index: int) -> None:
        self._batch_start, self._step = perf_counter(), trainer.global_step

    def on_before_optimizer_step(self, trainer: Trainer, task: Any, optimizer: Optimizer) -> None:
        if self._is_due(trainer, trainer.global_step + 1):
            gradients = gradient_values(task.parameters())
            self._optimizer_values = {
                "train/learning_rate": float(optimizer.param_groups[0]["lr"]),
                "train/gradient_norm": float(get_total_norm(gradients)),  # before clipping
            }

    def on_train_batch_end(
        self, trainer: Trainer, task: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        loss, count = outputs["loss"], outputs["count"]
        if loss.is_cpu:
            loss, count = loss.item(), float(count)
        else:
            loss = loss.float()  # a sum would soon outgrow float16
        # Lightning has divided the loss by the number of batches that it accumulates.
        self._total_loss += loss * trainer.accumulate_grad_batches * count
        self._count += count
        self._seconds += perf_counter() - self._batch_start
        if trainer.global_step > self._step:
            if self._is_due(trainer, trainer.global_step):
                self._report(trainer.global_step, task.unit)
            self._bar.update()

    def on_train_end(self, trainer: Trainer, task: Any) -> None:
        if self._count:
            self._report(trainer.global_step, task.unit)
        self._bar.close()

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        if trainer.sanity_checking:
            return
        step, scores = trainer.global_step, logged_scores(trainer, "val")
        self._write_scalars(scores, step)
        tqdm.write(f"step {step}  {format_scores(scores)}", file=sys.stderr)
        if step >= self._sampled_step + _STEPS_BETWEEN_SAMPLES:
            self._sampled_step = step
            with isolate_rng(include_cuda=task.device.type == "cuda"):
                self.samples = {step: task.sample(self.config.seed)}
            self._write_text("sample", self.samples[step], step)

    def write_result(self, metrics: dict[str, float], sample: str | None, step: int) -> None:
        """Pair the hyperparameters with the scores of the best checkpoint."""
        # TensorBoard sorts by name, and these single points should come after the curves.
        best = {f"val_best/{name}": value for name, value in metrics.items()}
        for record in hparams_records(asdict(self.config), best, self.varied):
            self._events.add(record, 0)
        self._write_scalars(best, step)
        self._write_text("val_best/sample", sample, step)

    def write_image(self, name: str, png: bytes, step: int) -> None:
        width, height = struct.unpack_from(">II", png, 16)
        image = Summary.Image(width=width, height=height, encoded_image_string=png)
        self._events.add(Summary(value=[Summary.Value(tag=f"val_best/{name}", image=image)]), step)

    def _is_due(self, trainer: Any, step: int) -> bool:
        return step == 1 or step % max(trainer.log_every_n_steps, 1) == 0

    def _report(self, step: int, unit: str) -> None:
        loss, rate = float(self._total_loss / self._count), float(self._count / self._seconds)
        values = {"train/loss": loss, f"train/{unit}_per_second": rate, **self._optimizer_values}
        self._write_scalars(values, step)
        self._bar.set_postfix_str(f"loss {loss:.3f}, {rate:,.0f} {unit}/s", refresh=False)
        self._total_loss, self._count, self._seconds, self._optimizer_values = 0.0, 0, 0.0, {}

    def _write_scalars(self, values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            self._events.add(summary.scalar(name, value), step)

    def _write_text(self, tag: str, text: str | None, step: int) -> None:
        if text is not None:  # indented, it is a code block, which Markdown leaves as it is
            block = textwrap.indent(text, "    ", lambda line: True)
            self._events.add(summary.text(tag, block), step)
