"""Predicting a label for each token of a sentence."""

from collections.abc import Iterator
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import dropout
from torchmetrics import Metric

from rnnlab.data import PADDING, Vocabulary
from rnnlab.data.tagged import TaggedBatch, TaggedData
from rnnlab.data.token_inputs import Tokens
from rnnlab.nn.parts import is_batch_first
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.base import Inputs
from rnnlab.tasks.losses import step_losses
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask
from rnnlab.tasks.spans import SpanScores, marks_spans


class Tagging(ScoredTask):
    """The model takes the data's `inputs` and gives logits `[time, batch, labels]`.

    In training, a share `word_dropout` of the words become `<unk>`, which is how it is learned,
    and a share `ngram_dropout` of the n-grams are left out, as a new word's would be unknown.
    """

    unit = "tokens"

    def __init__(
        self,
        model: Module,
        data: TaggedData,
        word_dropout: float = 0.2,
        ngram_dropout: float = 0.3,
    ) -> None:
        super().__init__(model, data)
        self.word_dropout, self.ngram_dropout = word_dropout, ngram_dropout
        self.data = data
        for key in ("word_dropout", "ngram_dropout"):
            if not 0 <= (share := getattr(self, key)) < 1:
                raise ConfigError(f"task.{key}: must be at least 0 and below 1, got {share}")
        if is_batch_first(model) or getattr(model, "changes_steps", False):
            raise ConfigError("model: it must take [time, batch] and keep an output for each step")

    @classmethod
    def sizes(cls, data: TaggedData) -> Sizes:
        example = tuple(map(data.token_inputs.example().named, data.inputs))
        return Sizes(example, output_size=len(data.labels))

    def model_inputs(self, batch: TaggedBatch) -> Inputs:
        return self._inputs(batch.tokens)

    def forward(self, tokens: Tokens) -> Float[Tensor, "time batch labels"]:
        return self._inputs(tokens).run(self.model)[0]

    def training_losses(self, batch: TaggedBatch) -> tuple[Tensor, int]:
        logits = self(self._thinned(batch.tokens))
        return _losses(logits, batch.labels, batch.tokens.mask).sum(dim=0), batch.size

    def make_metrics(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {"loss": Ratio(), "accuracy": Ratio()}
        if marks_spans(self.data.labels):
            metrics["spans"] = SpanScores(self.data.labels + self.data.unseen_labels)
        return metrics

    def measure(self, batch: TaggedBatch, metrics: dict[str, Metric]) -> None:
        logits, mask = self(batch.tokens), batch.tokens.mask
        predicted = logits.argmax(dim=-1)
        has_loss = mask & (batch.labels < len(self.data.labels))  # an unseen label has no logit
        metrics["loss"].update(_losses(logits, batch.labels, has_loss), has_loss.sum())
        metrics["accuracy"].update((predicted == batch.labels) & mask, batch.size)
        if "spans" in metrics:
            metrics["spans"].update(predicted, batch.labels, mask)

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        scores = {name: metric.compute() for name, metric in metrics.items()}
        scores |= scores.pop("spans", {})
        return {name: float(score) for name, score in scores.items()}

    @torch.no_grad()
    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        """The file's own lines, with a predicted label on each token."""

        def tag(tokens: Tokens) -> Tensor:
            return self(self.transfer_batch_to_device(tokens, self.device, 0)).argmax(dim=-1)

        yield from self.data.tag_file(path, tag)

    def _thinned(self, tokens: Tokens) -> Tokens:
        words, ngrams = tokens.words, tokens.ngrams
        dropped = torch.rand(words.shape, device=words.device) < self.word_dropout
        if ngrams:
            keys, values, sizes = ngrams
            ngrams = keys, dropout(values, self.ngram_dropout), sizes
        return tokens._replace(words=words.masked_fill(dropped, Vocabulary.unknown), ngrams=ngrams)

    def _inputs(self, tokens: Tokens) -> Inputs:
        return Inputs(tuple(map(tokens.named, self.data.inputs)), tokens.mask)


def _losses(logits: Tensor, labels: Tensor, counted: Tensor) -> Float[Tensor, "time batch"]:
    return step_losses(logits, labels.where(counted, PADDING))
