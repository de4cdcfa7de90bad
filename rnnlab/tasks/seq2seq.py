"""Writing a target sequence for a source sequence."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import cross_entropy
from torchmetrics import Metric
from torchmetrics.text import WordErrorRate

from rnnlab.data.pairs import END, PairBatch, PairData
from rnnlab.nn import run_layer
from rnnlab.nn.beam import Decoded, beam_search
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.base import Inputs
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_WIDEST_BEAM = 1000
_SAMPLES, _MOST_DRAWN = 3, 60


class Seq2Seq(ScoredTask):
    """Trains on the true previous tokens, and is scored on what it writes by itself.

    The model is an `encoder_decoder`, or a module with the same `forward`, `encode` and `step`.
    Without `max_length`, an output may have twice as many tokens as its source and the longest
    training target together.
    """

    unit = "tokens"
    model: Any

    def __init__(
        self,
        model: Module,
        data: PairData,
        beam_size: int = 1,
        length_penalty: float = 0.0,
        max_length: int | None = None,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(model, data)
        if not (hasattr(model, "encode") and hasattr(model, "step")):
            raise ConfigError("model: this task needs an `encoder_decoder`")
        ranges = {
            "beam_size": (beam_size, 1, _WIDEST_BEAM),
            "length_penalty": (length_penalty, 0, 10),
            "max_length": (1 if max_length is None else max_length, 1, math.inf),
            "label_smoothing": (label_smoothing, 0, 1),
        }
        for key, (value, low, high) in ranges.items():
            if not low <= value <= high:
                raise ConfigError(f"task.{key}: must lie from {low} to {high}, got {value}")
        self.data = data
        self.vocabulary, self.target_vocabulary = data.vocabulary, data.target_vocabulary
        self.beam_size, self.length_penalty, self.max_length = beam_size, length_penalty, max_length
        self.label_smoothing = label_smoothing

    @classmethod
    def sizes(cls, data: PairData) -> Sizes:
        sources, targets = len(data.vocabulary), len(data.target_vocabulary)
        example = torch.full((4, 2), sources - 1), torch.full((3, 2), targets - 1)
        return Sizes(example, output_size=targets, recast=_as_both_sides)

    def model_inputs(self, batch: PairBatch) -> Inputs:
        return Inputs((batch.source, batch.previous, batch.source_mask, batch.mask))

    def training_losses(self, batch: PairBatch) -> tuple[Tensor, Tensor]:
        return self._losses(batch, self.label_smoothing).sum(dim=0), batch.mask.sum()

    def make_metrics(self) -> dict[str, Metric]:
        edit_rate = WordErrorRate().set_dtype(torch.float64)
        return {"loss": Ratio(), "exact_match": Ratio(), "edit_rate": edit_rate}

    def measure(self, batch: PairBatch, metrics: dict[str, Metric]) -> None:
        # The loss of a token that training lacks only grows, and would favour early checkpoints.
        known = batch.mask & (batch.targets != self.target_vocabulary.unknown)
        metrics["loss"].update(self._losses(batch).where(known, 0), known.sum())
        written = self.decode(batch.source, batch.source_mask).tokens
        # An unknown token is `<unk>` here, which decoding never writes.
        wanted = [row[: row.index(END)] for row in batch.targets.t().tolist()]
        matches = [mine == true for mine, true in zip(written, wanted, strict=True)]
        metrics["exact_match"].update(torch.tensor(matches, device=self.device))
        metrics["edit_rate"].update(_as_words(written), _as_words(wanted))

    @torch.no_grad()
    def decode(self, source: Tensor, mask: Tensor) -> Decoded:
        """The indices that the model writes for a batch of `[time, batch]` source indices."""
        source, mask = source.to(self.device), mask.to(self.device)
        limits = 2 * (mask.sum(dim=0) - 1 + self.data.longest_target)
        state, memory = self.model.encode(source, mask)
        return beam_search(
            self.model.step,
            state,
            memory,
            limits if self.max_length is None else torch.full_like(limits, self.max_length),
            start=END,
            end=END,
            beam_size=self.beam_size,
            length_penalty=self.length_penalty,
            banned=[self.target_vocabulary.unknown],
        )

    def translate(self, sources: Sequence[str]) -> list[str]:
        """What the model writes for each source, in their order."""
        if isinstance(sources, str) or any("\n" in source for source in sources):
            raise ValueError("translate takes a list of sources, each of one line")
        outputs, unknown, cut_short = [""] * len(sources), 0, 0
        for numbers, source, mask in self.data.encode(sources):
            decoded = self.decode(source, mask)
            unknown += int((source == self.vocabulary.unknown).sum())
            cut_short += int(decoded.cut_short.sum())
            for number, indices in zip(numbers, decoded.tokens, strict=True):
                outputs[number] = self.target_vocabulary.extend("", indices)
        if unknown:
            log.warning("%d of the source tokens are not in the vocabulary", unknown)
        if cut_short:
            log.warning("%d outputs were cut short; task.max_length allows longer ones", cut_short)
        return outputs

    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        yield from self.translate(self.data.reader.sources(path))

    def sample(self, seed: int) -> str:
        return "\n".join(
            f"{text}  ->  {self.target_vocabulary.extend('', written)}"
            for text, _, written in self._shown()
        )

    @torch.no_grad()
    def figures(self) -> dict[str, "Figure"]:
        """Where the decoder attends as it writes the longest of the samples."""
        shown = max(self._shown(), key=lambda example: len(example[1]), default=None)
        if shown is None or getattr(self.model, "attention", None) is None:
            return {}
        _, source, written = shown
        state, memory = self.model.encode(source.to(self.device))
        previous = torch.tensor([END, *written], device=self.device)[:, None]
        outputs, _ = run_layer(self.model.decoder, previous, state=state)
        weights = self.model.attention.weights(outputs, memory)[0].float().cpu()
        read = ["<start>", *(self.vocabulary.tokens[index] for index in source[1:, 0])]
        wrote = [*(self.target_vocabulary.tokens[index] for index in written), "<end>"]
        return {"attention": _draw_attention(weights, read[:_MOST_DRAWN], wrote[:_MOST_DRAWN])}

    def _shown(self) -> Iterator[tuple[str, Tensor, list[int]]]:
        """A few validation sources, as text and as indices, with what the model writes."""
        texts = self.data.examples["val"].sources if "val" in self.data.examples else []
        for text in texts[:: len(texts) // _SAMPLES + 1]:
            [(_, source, mask)] = self.data.encode([text])
            yield text, source, self.decode(source, mask).tokens[0]

    def _losses(self, batch: PairBatch, smoothing: float = 0.0) -> Tensor:
        logits = self.model_inputs(batch).run(self.model)[0].flatten(0, 1)
        targets = batch.targets.flatten()
        losses = cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        return losses.view_as(batch.targets).where(batch.mask, 0)


def _as_both_sides(layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each side has weights of its own, and the last layer is the head."""
    *body, (_, head) = layers.items()
    side = {"type": "sequential", "layers": dict(body)}
    return {"type": "encoder_decoder", "encoder": side, "decoder": side, "head": head}


def _as_words(rows: list[list[int]]) -> list[str]:
    """Indices, so that a space counts as a token where tokens are characters."""
    return [" ".join(map(str, row)) for row in rows]


def _draw_attention(weights: Tensor, read: list[str], wrote: list[str]) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.5 + 0.3 * len(read), 2 + 0.22 * len(wrote)), layout="constrained")
    axes = figure.subplots()
    cells = weights[: len(wrote), : len(read)].numpy()
    image = axes.imshow(cells, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set_xticks(range(len(read)), [t[:24] for t in read], rotation=90, parse_math=False)
    axes.set_yticks(range(len(wrote)), [t[:24] for t in wrote], parse_math=False)
    axes.set(xlabel="source", ylabel="output")
    figure.colorbar(image, label="attention")
    return figure
