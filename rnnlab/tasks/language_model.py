"""Predicting the next character or word."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import Embedding, Linear, Module
from torch.utils._pytree import tree_map_only
from torchmetrics import Metric

from rnnlab import nn
from rnnlab.compiler.modes import runs_only
from rnnlab.data import PADDING, TextData, Window, read_text
from rnnlab.data.vocabulary import tokenize
from rnnlab.nn.output_layer import linear_losses, output_layer
from rnnlab.nn.stepping import stepper_for
from rnnlab.registry import ConfigError, Sizes
from rnnlab.tasks.losses import step_losses
from rnnlab.tasks.ratio import Ratio
from rnnlab.tasks.scored import ScoredTask

log = logging.getLogger(__name__)

_PROMPT_CHUNK = 1024  # bounds the memory that the logits of a long prompt take


class LanguageModel(ScoredTask):
    """Predicts each token from those before it, carrying the state from batch to batch."""

    unit = "tokens"

    def __init__(
        self,
        model: Module,
        data: TextData,
        tie_weights: bool = False,
        temperature: float = 0.8,
        length: int = 300,
    ) -> None:
        super().__init__(model, data)
        for key, value in {"temperature": temperature, "length": length}.items():
            if not 0 <= value < math.inf:
                raise ConfigError(f"task.{key}: must be zero or more, got {value}")
        if any(getattr(module, "batch_first", False) for module in model.modules()):
            raise ConfigError(
                "model: the task gives it [time, batch], so nothing may be batch_first"
            )
        nn.check_causal(model, "a language model")
        self.vocabulary = data.vocabulary
        self.encoding = data.encoding
        self.temperature = temperature
        self.length = length
        if tie_weights:
            _tie_weights(model, len(self.vocabulary))

    @classmethod
    def sizes(cls, data: TextData) -> Sizes:
        size = len(data.vocabulary)
        return Sizes((torch.full((3, 2), size - 1),), num_indices=size, output_size=size)

    def forward(
        self, tokens: Int[Tensor, "time batch"], state: Any = None
    ) -> tuple[Float[Tensor, "time batch vocabulary"], Any]:
        """The logits of the token after each of `tokens`, and the state to go on from."""
        return nn.run_layer(self.model, tokens, state=state)

    def on_train_epoch_start(self) -> None:
        self.carried = None

    def on_train_batch_start(self, batch: Window, batch_idx: int) -> None:
        # Not in `training_losses`, which an optimiser such as L-BFGS calls many times for a batch.
        self._train_state = tree_map_only(Tensor, Tensor.detach, self.carried)

    def training_losses(self, batch: Window) -> tuple[Tensor, Tensor]:
        losses, self.carried = self._losses(batch, self._train_state)
        return losses.sum(dim=0), (batch.targets != PADDING).sum()

    def _losses(self, batch: Window, state: Any) -> tuple[Float[Tensor, "time batch"], Any]:
        head = output_layer(self.model) if runs_only(self, LanguageModel.forward) else None
        if head is None:
            logits, state = self(batch.inputs, state)
            return step_losses(logits, batch.targets), state
        model = cast(nn.Sequential, self.model)
        features, state = model.run_first(len(model.layers) - 1, batch.inputs, state)
        return linear_losses(head, features, batch.targets), state

    def make_metrics(self) -> dict[str, Metric]:
        self._scoring_state = None
        return {"loss": Ratio()}

    def measure(self, batch: Window, metrics: dict[str, Metric]) -> None:
        losses, self._scoring_state = self._losses(batch, self._scoring_state)
        count = (batch.targets != PADDING).sum()
        metrics["loss"].update(losses.to(metrics["loss"].device), count.to(metrics["loss"].device))

    def scores(self, metrics: dict[str, Metric]) -> dict[str, float]:
        loss = metrics["loss"].compute()
        scores = {"loss": float(loss), "perplexity": float(loss.exp())}
        if self.vocabulary.level == "char":
            scores["bpc"] = float(loss) / math.log(2)
        return scores

    @torch.no_grad()
    def generate(
        self,
        prompt: str = "",
        length: int | None = None,
        temperature: float | None = None,
        seed: int = 0,
    ) -> str:
        """`prompt` and `length` more tokens. Temperature 0 always takes the likeliest one."""
        length = self.length if length is None else length
        temperature = self.temperature if temperature is None else temperature
        tokens = self.vocabulary.encode(tokenize(prompt, self.vocabulary.level))
        if unknown := int((tokens[1:] == self.vocabulary.unknown).sum()):
            log.warning("%d of the prompt's tokens are not in the vocabulary", unknown)
        generator = torch.Generator().manual_seed(seed)  # training's random numbers stay untouched
        chances = 1 - torch.rand(length, dtype=torch.float64, generator=generator, device="cpu")
        barred = chances.new_zeros(len(self.vocabulary))
        barred[self.vocabulary.unknown] = -math.inf  # it stands for no text in particular
        inputs, state, stepper = tokens.to(self.device)[:, None], None, None
        generated: list[int] = []
        for chance in chances.tolist():
            if stepper is not None:
                logits = stepper.take_sequence(inputs)
            else:
                for chunk in inputs.split(_PROMPT_CHUNK):
                    logits, state = self(chunk, state)
                if not generated and runs_only(self, LanguageModel.forward):
                    stepper = stepper_for(self.model, inputs[:1], state)
            generated.append(_draw(logits[-1, 0], barred, temperature, chance))
            inputs = inputs.new_full((1, 1), generated[-1])
        return self.vocabulary.extend(prompt, generated)

    def predict_file(self, path: Path, seed: int = 0) -> Iterator[str]:
        yield self.generate(read_text(path, self.encoding), seed=seed)

    def sample(self, seed: int) -> str:
        return self.generate(seed=seed)


def _draw(logits: Tensor, barred: Tensor, temperature: float, chance: float) -> int:
    """The token at which the probabilities add up to `chance`, which lies in (0, 1]."""
    # In float64, no temperature is so low that the quotient overflows.
    scaled = torch.add(barred, logits.cpu(), alpha=1 / max(temperature, 1e-200))
    if temperature == 0:
        return int(scaled.argmax())
    totals = scaled.softmax(dim=0).cumsum(dim=0).numpy()
    if math.isnan(totals[-1]):
        raise ValueError("The model's logits are not finite")
    return int(totals.searchsorted(chance * totals[-1]))


def _tie_weights(model: Module, vocabulary_size: int) -> None:
    """Share one matrix between the embedding and the output layer (Press and Wolf, 2017)."""
    modules = list(model.modules())
    tables = [m for m in modules if isinstance(m, Embedding)]
    heads = [m for m in modules if isinstance(m, Linear) and m.out_features == vocabulary_size]
    if len(tables) != 1 or not heads:
        raise ConfigError("task.tie_weights: the model needs one `embedding` and a last `linear`")
    table, head = tables[0], heads[-1]
    if table.weight.shape != head.weight.shape:
        raise ConfigError(
            f"task.tie_weights: size mismatch: the embedding is {list(table.weight.shape)} but the "
            f"last layer is {list(head.weight.shape)}; give the embedding "
            f"output_size={head.in_features}"
        )
    table.weight = head.weight  # the embedding's own N(0, 1) values would give huge first logits
