"""What a tagger sees of each token: its word, its character n-grams and further columns."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.ngrams import Ngrams, pack_bags, shape
from rnnlab.data.tagged_text import TaggedText
from rnnlab.data.vocabulary import Vocabulary
from rnnlab.kernels.cpu.gather import gather_rows
from rnnlab.nn import SparseRows

INPUTS = ("words", "ngrams", "columns")


class Tokens(NamedTuple):
    """`[time, batch]`. Sparse rows are their keys, values and sizes, which Lightning can move."""

    words: Tensor
    ngrams: tuple[Tensor, ...]
    columns: tuple[Tensor, ...]
    mask: Tensor

    def named(self, name: str) -> Tensor | SparseRows:
        return self.words if name == "words" else SparseRows(*getattr(self, name))


class TokenInputs:
    """Fitted to the training text. Key 0 of `columns` stands for a value that training lacked."""

    def __init__(self, vocabulary: Vocabulary, ngrams: Ngrams, values: list[list[str]]) -> None:
        self.vocabulary, self.ngrams, self.values = vocabulary, ngrams, values

    @classmethod
    def fit(cls, text: TaggedText, features: int, ngrams: Ngrams, most_words: int | None) -> Self:
        values = [sorted(set(text.column(1 + feature))) for feature in range(features)]
        return cls(Vocabulary.fit(text.column(0), "word", most_words), ngrams, values)

    def example(self) -> Tokens:
        """Each input holds its largest index, from which the builder sizes its table."""

        def rows(key: int) -> tuple[Tensor, ...]:
            return torch.full((6,), key), torch.ones(6), torch.ones(3, 2, dtype=torch.int64)

        words = torch.full((3, 2), len(self.vocabulary) - 1)
        keys = self.ngrams.num_keys - 1, sum(map(len, self.values))
        return Tokens(words, rows(keys[0]), rows(keys[1]), torch.ones(3, 2, dtype=torch.bool))

    def encoder(self, text: TaggedText, wanted: Sequence[str]) -> Callable[[np.ndarray], Tokens]:
        """A function from the numbers of some sentences to their inputs."""
        known = self.vocabulary.indices  # many pretrained vectors are of lower case only
        words = np.array([known.get(w) or known.get(w.lower(), 0) for w in text.spellings[0]])
        columns, first = [], 1
        for column, values in enumerate(self.values, 1):
            columns.append(text.indices(column, {v: key for key, v in enumerate(values, first)}))
            first += len(values)
        spellings = text.spellings[0] if "ngrams" in wanted else []
        bags = pack_bags([[], *map(self._bag, spellings)])

        def encode(numbers: np.ndarray) -> Tokens:
            codes, mask = text.padded(numbers)
            ngrams: tuple[Tensor, ...] = ()
            if spellings:
                *entries, sizes = gather_rows(*bags, ((codes[..., 0] + 1) * mask).ravel())
                ngrams = *entries, sizes.view(mask.shape)
            keys = torch.empty(*mask.shape, len(columns), dtype=torch.int64)
            for place, indices in enumerate(columns):
                keys[..., place] = torch.from_numpy(indices[codes[..., 1 + place]])
            keys = keys.flatten()
            rows = keys, (keys > 0).float(), torch.full(mask.shape, len(columns))
            indices_of_words = torch.from_numpy(words[codes[..., 0]])
            return Tokens(indices_of_words, ngrams, rows, torch.from_numpy(mask))

        return encode

    def state_dict(self) -> dict[str, Any]:
        return {"words": self.vocabulary.tokens, "values": self.values} | asdict(self.ngrams)

    def _bag(self, word: str) -> list[int]:
        """The shape keeps what lower case loses. Its leading space sets it apart from n-grams."""
        return [*self.ngrams.keys(word.lower()), self.ngrams.key(f" {shape(word)}")]
