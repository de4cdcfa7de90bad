"""The sentences of a CoNLL file, in arrays."""

import unicodedata
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from rnnlab.data.conll import Sentence


@dataclass(frozen=True)
class TaggedText:
    """Sentence `i` is the `lengths[i]` rows of `codes` from `starts[i]` on."""

    source: Path
    width: int
    """How many columns the file has, of which `codes` holds some."""
    spellings: list[list[str]]
    """For each column of `codes`, the text that each of its numbers stands for."""
    codes: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def collect(
        cls, sentences: Iterable[Sentence], columns: Sequence[int], source: Path, width: int
    ) -> Self:
        known: list[dict[str, int]] = [{} for _ in columns]
        codes, lengths = [array("i") for _ in columns], []
        for sentence in sentences:
            tokens = sentence.tokens.values()
            lengths.append(len(tokens))
            for column, numbers, found in zip(columns, known, codes, strict=True):
                found.extend([numbers.setdefault(t[column], len(numbers)) for t in tokens])
        spellings = [[unicodedata.normalize("NFC", text) for text in texts] for texts in known]
        sizes = np.array(lengths, np.int64)
        return cls(source, width, spellings, np.stack(codes, axis=1), sizes.cumsum() - sizes, sizes)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, numbers: np.ndarray) -> Self:
        return replace(self, starts=self.starts[numbers], lengths=self.lengths[numbers])

    def column(self, column: int) -> list[str]:
        """Its text for every token of these sentences."""
        moves = (self.starts - (self.lengths.cumsum() - self.lengths)).repeat(self.lengths)
        codes = self.codes[moves + np.arange(len(moves)), column]
        return np.array(self.spellings[column], object)[codes].tolist()

    def indices(self, column: int, known: Mapping[str, int]) -> np.ndarray:
        """For each code of a column, the index of its text, or 0 if that is not known."""
        return np.array([known.get(text, 0) for text in self.spellings[column]], np.int64)

    def padded(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes `[time, batch, columns]` of some sentences, and their mask."""
        steps = np.arange(self.lengths[numbers].max())[:, None]
        mask = steps < self.lengths[numbers]
        return self.codes[self.starts[numbers] + steps * mask], mask
