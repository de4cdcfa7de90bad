"""Pairs of a source and a target sequence."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.base import Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.distinct import number_distinct
from rnnlab.data.generated import numbers_in_words
from rnnlab.data.in_memory import InMemoryData
from rnnlab.data.pair_file import PairFile
from rnnlab.data.table import ColumnKey, Layout
from rnnlab.data.vocabulary import LINE_END, UNKNOWN, Level, Vocabulary, tokenize
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

END = 1
"""The index of the line end in both vocabularies. It opens each side, and closes a target."""


class PairBatch(NamedTuple):
    """All are `[time, batch]`, padded at the end."""

    source: Tensor
    source_mask: Tensor
    previous: Tensor
    targets: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Pairs:
    sources: list[str]
    targets: list[str]

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, numbers: np.ndarray) -> "Pairs":
        rows = numbers.tolist()
        return Pairs([self.sources[row] for row in rows], [self.targets[row] for row in rows])


class PairData(InMemoryData[Pairs]):
    """Rows of `SOURCE<TAB>TARGET` or `IN: SOURCE OUT: TARGET`; without `train`, numbers in words.

    Tables in CSV or JSON Lines serve too. `separator` is any other text between the sides, or
    `space` for the first space. What matches the regular expression `remove` is cut from each side.
    """

    vocabulary: Vocabulary
    target_vocabulary: Vocabulary
    longest_target: int

    def __init__(
        self,
        source_level: Level | None = None,
        target_level: Level | None = None,
        separator: str | None = None,
        source_column: ColumnKey | None = None,
        target_column: ColumnKey | None = None,
        header: bool | None = None,
        skip_rows: int = 0,
        quotes: bool | None = None,
        remove: str | None = None,
        allow_empty: bool = False,
        max_vocabulary_size: int | None = None,
        encoding: str = "utf-8",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if max_vocabulary_size is not None and max_vocabulary_size < 3:
            raise ConfigError("data.max_vocabulary_size: must be 3 or more: it counts 2 markers")
        layout = Layout(encoding, header=header, skip_rows=skip_rows, quotes=quotes)
        columns = {"source": source_column, "target": target_column}
        self.reader = PairFile(layout, separator, columns, remove, allow_empty)
        self.source_level, self.target_level = source_level, target_level
        self.max_vocabulary_size = max_vocabulary_size

    def load(self, path: Path | None) -> Pairs:
        pairs = Pairs([], [])
        for source, target in numbers_in_words() if path is None else self.reader.pairs(path):
            pairs.sources.append(source)
            pairs.targets.append(target)
        return pairs

    def groups(self, examples: Pairs) -> np.ndarray:
        """A source that comes twice must not validate what it trained."""
        return number_distinct(" ".join(tokenize(text, "word")) for text in examples.sources)[0]

    def fit(self, examples: Pairs) -> None:
        self.vocabulary = self._vocabulary(examples.sources, self.source_level)
        self.target_vocabulary = self._vocabulary(examples.targets, self.target_level)
        self.source_level, self.target_level = self.vocabulary.level, self.target_vocabulary.level
        self.longest_target = max(len(tokenize(t, self.target_level)) for t in examples.targets)

    def batches_of(self, examples: Pairs, split: Split) -> ExampleBatches[PairBatch]:
        sources = _Side(examples.sources, self.vocabulary)
        targets = _Side(examples.targets, self.target_vocabulary)
        if split != "train" and (sources.unknown or targets.unknown):
            message = "%s: %d source and %d target tokens are not in the vocabularies"
            log.warning(message, split, sources.unknown, targets.unknown)

        def make(numbers: np.ndarray) -> PairBatch:
            previous, mask = targets.padded(numbers)
            following, _ = targets.padded(numbers, shift=1)
            return PairBatch(*sources.padded(numbers), previous, following, mask)

        lengths = sources.lengths + targets.lengths
        return ExampleBatches(make, len(examples), lengths=lengths, **self._batching(split))

    def encode(self, sources: Sequence[str]) -> ExampleBatches[tuple[np.ndarray, Tensor, Tensor]]:
        """Batches of similar length: the sources' numbers, their indices and the mask."""
        side = _Side(sources, self.vocabulary)
        size = self.eval_batch_size
        return ExampleBatches(
            lambda n: (n, *side.padded(n)), len(sources), size, None, side.lengths
        )

    def describe(self) -> str:
        sides = self.vocabulary, self.target_vocabulary
        sizes = " and ".join(f"{len(side):,} {side.level}s" for side in sides)
        return f"pairs: {super().describe()}; vocabularies of {sizes}"

    def state_dict(self) -> dict[str, Any]:
        return {
            "vocabulary": {"tokens": self.vocabulary.tokens, "level": self.source_level},
            "target_vocabulary": {
                "tokens": self.target_vocabulary.tokens,
                "level": self.target_level,
            },
            "longest_target": self.longest_target,
            "heads": self.reader.heads,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.vocabulary = Vocabulary(**state_dict["vocabulary"])
        self.target_vocabulary = Vocabulary(**state_dict["target_vocabulary"])
        source, target = self.vocabulary.level, self.target_vocabulary.level
        self._restore_options({"source_level": source, "target_level": target})
        self.longest_target, self.reader.heads = state_dict["longest_target"], state_dict["heads"]

    def _vocabulary(self, texts: list[str], level: Level | None) -> Vocabulary:
        if level is None:  # as words, the entries of a dictionary would each be seen only once
            is_list = sum(" " not in text for text in texts) > 0.9 * len(texts)
            level = "char" if is_list and 2 * len(set(texts)) > len(texts) else "word"
        tokens = chain.from_iterable(tokenize(text, level) for text in texts)
        frequent = Vocabulary.fit(tokens, level).tokens[1:]
        return Vocabulary([UNKNOWN, LINE_END, *frequent][: self.max_vocabulary_size], level)


class _Side:
    """Texts as one array of indices, with a line end before and after each."""

    def __init__(self, texts: Sequence[str], vocabulary: Vocabulary) -> None:
        # In parts, since tokens as strings take ten times the memory.
        parts = ("\n".join(texts[at : at + 4096]) for at in range(0, len(texts), 4096))
        encoded = [vocabulary.encode(tokenize(part, vocabulary.level)).numpy() for part in parts]
        self.indices = np.concatenate([*encoded, [END]], dtype=np.int32)
        self.starts = np.flatnonzero(self.indices == END)
        self.lengths = np.diff(self.starts)
        self.unknown = int((self.indices == vocabulary.unknown).sum())

    def padded(self, numbers: np.ndarray, shift: int = 0) -> tuple[Tensor, Tensor]:
        steps = np.arange(self.lengths[numbers].max())[:, None]
        mask = steps < self.lengths[numbers]
        indices = self.indices[np.where(mask, self.starts[numbers] + steps + shift, 0)]
        return torch.from_numpy(indices).long(), torch.from_numpy(mask)
