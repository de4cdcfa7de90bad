"""Classifying images with a model that chooses where to look."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torchmetrics import Metric

from rnnlab import nn
from rnnlab.data.images import UNSEEN, ImageBatch, ImageData
from rnnlab.nn.tape import report
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS, _COLUMNS = 2, 5


class Glimpse(ScoredTask):
    """Labels train the model, and REINFORCE its samplers, whose reward is the negative loss.

    Each training image is seen in several `episodes`. The baseline of one is the mean reward of
    the others, so a choice is judged against other choices on the same image (Kool et al., 2019).
    """

    unit = "images"
    model: Any

    def __init__(self, model: Module, data: ImageData, episodes: int = 4) -> None:
        super().__init__(model, data)
        if episodes < 2:
            raise ConfigError(f"task.episodes: the baseline needs at least 2, got {episodes}")
        self.data, self.episodes = data, episodes

    @classmethod
    def sizes(cls, data: ImageData) -> Sizes:
        example = (torch.zeros(2, *data.shape),)
        return Sizes(example, output_size=len(data.classes), recast=_as_glimpse_network)

    def forward(self, images: Tensor) -> Tensor:
        """The logits of scaled `[batch, channels, height, width]` images."""
        logits, _ = nn.run_layer(self.model, images)
        if logits.shape[:-1] != images.shape[:1]:
            shape = list(logits.shape)
            raise ConfigError(f"model: the task needs [batch, classes], but it gives {shape}")
        return logits

    def training_losses(self, batch: ImageBatch) -> tuple[Tensor, int]:
        with nn.Tape() as tape:
            logits = self(batch.images.repeat(self.episodes, 1, 1, 1))
        report({"penalties": tape.penalties})
        losses = cross_entropy(logits, batch.classes.repeat(self.episodes), reduction="none")
        losses = losses.view(self.episodes, -1)
        if tape.log_probs:
            others = (losses.sum(dim=0) - losses) / (self.episodes - 1)
            surrogate = tape.reinforce((others - losses).flatten()) / losses.numel()
            losses = losses + (surrogate - surrogate.detach())
        return losses.mean(dim=0), len(batch.classes)

    def make_metrics(self) -> dict[str, Metric]:
        return {"loss": Ratio(), "accuracy": Ratio()}

    def measure(self, batch: ImageBatch, metrics: dict[str, Metric]) -> None:
        logits = self(batch.images)
        losses = cross_entropy(logits, batch.classes, ignore_index=UNSEEN, reduction="none")
        metrics["loss"].update(losses, (batch.classes != UNSEEN).sum())
        metrics["accuracy"].update(logits.argmax(dim=1) == batch.classes)

    @torch.no_grad()
    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """A line for each image, in the file's order: its label and that label's probability."""
        pixels, size = self.data.read_pixels(path), self.data.eval_batch_size
        for start in range(0, len(pixels), size):
            chances, classes = self(self._input(pixels[start : start + size])).softmax(1).max(1)
            for number, chance in zip(classes.tolist(), chances.tolist(), strict=True):
                yield f"{self.data.classes[number]}\t{chance:.4f}"

    @torch.no_grad()
    def figures(self) -> dict[str, "Figure"]:
        """Validation images, each with its glimpses in their order."""
        if not hasattr(self.model, "look") or "val" not in self.data.examples:
            return {}
        from matplotlib.figure import Figure

        examples = self.data.examples["val"]
        count = min(_ROWS * _COLUMNS, len(examples))
        shown = examples.take(np.linspace(0, len(examples) - 1, count).astype(int))
        images = self._input(shown.pixels)
        logits, locations = self.model.look(images)
        figure = Figure(figsize=(2 * _COLUMNS, 2.2 * _ROWS), layout="constrained")
        for row in range(count):
            axes = figure.add_subplot(_ROWS, _COLUMNS, row + 1)
            side = self.model.sensor.sides(*images.shape[2:])[0]
            _draw_glimpses(axes, images[row].float().cpu(), locations[:, row].float().cpu(), side)
            guess, label = self.data.classes[logits[row].argmax()], shown.labels[row]
            title = guess[:20] if guess == label else f"{guess[:10]} (true: {label[:10]})"
            axes.set_title(title, parse_math=False)
        return {"glimpses": figure}

    def _input(self, pixels: np.ndarray) -> Tensor:
        return self.data.scaled(pixels).to(self.device).to(self.dtype)


def _as_glimpse_network(layers: Mapping[str, Any]) -> dict[str, Any]:
    """The stack's cell is the core. What stands before it reads each glimpse."""
    parts = [(name, layer.get("module", layer)) for name, layer in layers.items()]  # one step each
    at = [layer["type"] for layer in layers.values()].index("recurrent")
    return {
        "type": "glimpse_network",
        "features": {"type": "sequential", "layers": dict(parts[:at])},
        "core": parts[at][1].get("cell"),
        "locator": {"type": "linear", "output_size": 2},
        "head": {"type": "sequential", "layers": dict(parts[at + 1 :])},
    }


def _draw_glimpses(axes: Any, image: Tensor, locations: Tensor, side: int) -> None:
    from matplotlib.patches import Rectangle

    channels, height, width = image.shape
    colours = image[:3].permute(1, 2, 0) if channels >= 3 else image[0]
    axes.imshow(
        colours.clamp(0, 1).numpy(), cmap="gray_r", vmin=0, vmax=1, extent=(0, width, height, 0)
    )
    centres = (locations + 1) / 2 * torch.tensor([width, height])
    for number, (x, y) in enumerate(centres.tolist()):
        colour = f"C{number % 10}"
        corner = x - side / 2, y - side / 2
        axes.add_patch(Rectangle(corner, side, side, fill=False, color=colour, linewidth=2))
        badge = {"boxstyle": "circle,pad=0.15", "color": colour}
        axes.text(x, y, number + 1, color="white", ha="center", va="center", bbox=badge)
    axes.set(xticks=[], yticks=[])
