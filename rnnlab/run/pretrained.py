"""Starting the embedding of any task from pretrained word vectors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import Embedding, Module

from rnnlab.data.vectors import VectorFile
from rnnlab.data.vocabulary import Vocabulary
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

_EXTRA_WORDS = 20_000  # a trained table costs time for every row at every step


@dataclass(frozen=True)
class Pretrained:
    """These keys of the `data` section."""

    vectors: Path | None = None
    freeze_vectors: bool = False
    extra_words: int | None = None

    def __post_init__(self) -> None:
        if self.vectors is None and (self.freeze_vectors or self.extra_words):
            key = "freeze_vectors" if self.freeze_vectors else "extra_words"
            raise ConfigError(f"data.{key}: needs a file, named with data.vectors")
        if (self.extra_words or 0) < 0:
            raise ConfigError(f"data.extra_words: must be zero or more, got {self.extra_words}")

    def read(self, data: Any, model: Module) -> dict[str, np.ndarray]:
        """The vectors for the data's vocabulary, which grows by the extra words."""
        assert self.vectors is not None
        vocabulary, extra = data.vocabulary, self.extra_words
        if getattr(data, "predicts_vocabulary", False):
            if extra:
                raise ConfigError("data.extra_words: a language model's scores would change")
            extra = 0
        if vocabulary.level != "word":
            raise ConfigError("data.vectors: the data's level is characters; set it to `word`")
        path, table = _word_table(model, vocabulary)
        file = VectorFile(Path(self.vectors))
        if file.width != table.embedding_dim:
            raise ConfigError(
                f"data.vectors: {file.path} has {file.width} numbers for each word, but the "
                f"embedding has {table.embedding_dim}; set {path}.output_size={file.width}"
            )
        found = file.read(vocabulary.tokens, _EXTRA_WORDS if extra is None else extra)
        known = sum(token in found for token in vocabulary.tokens)
        if not known:
            raise ConfigError(f"data.vectors: {file.path} has no word of the training data")
        message = "vectors: for %s of the vocabulary's %s words, and for %s others"
        log.info(message, f"{known:,}", f"{len(vocabulary):,}", f"{len(found) - known:,}")
        vocabulary.add(found)
        return found

    @torch.no_grad()
    def apply(self, vectors: Mapping[str, np.ndarray], data: Any, model: Module) -> None:
        """`vectors` is empty when the weights are to come from a checkpoint."""
        _, table = _word_table(model, data.vocabulary)
        if vectors:
            rows = torch.from_numpy(np.stack(list(vectors.values()))).to(table.weight)
            table.weight.normal_(0, float(rows.square().mean().sqrt()))  # for the words with none
            table.weight[[data.vocabulary.indices[word] for word in vectors]] = rows
        if self.freeze_vectors:
            table.weight.requires_grad_(False)


def _word_table(model: Module, vocabulary: Vocabulary) -> tuple[str, Embedding]:
    for path, module in model.named_modules(prefix="model"):
        if isinstance(module, Embedding) and module.num_embeddings == len(vocabulary):
            return path, module
    raise ConfigError("data.vectors: the model has no `embedding` of the data's words")
