"""Labelled sentences, each token of which is a bag of hashed character n-grams."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rnnlab.data.files import lines_of, read_blocks
from rnnlab.data.generated import reviews
from rnnlab.data.labelled import Batch, LabelledData
from rnnlab.data.labels import WORDS, Labels, LabelSummary, label_value
from rnnlab.data.ngrams import Ngrams, pack_bags
from rnnlab.data.vocabulary import tokenize
from rnnlab.kernels.cpu.gather import gather_rows
from rnnlab.nn import SparseRows
from rnnlab.registry import ConfigError

_LONGEST_SENTENCE = 20_000  # characters; a batch is padded to its longest sentence


class Line(NamedTuple):
    number: int
    text: str
    label: str


class Sentences(NamedTuple):
    """Sentences as indices of words, and each word's n-grams. Word 0 is empty, for padding."""

    words: list[np.ndarray]
    starts: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    labels: Labels


class SentenceData(LabelledData[Sentences]):
    """Lines of `TEXT<TAB>LABEL`; without `train`, generated reviews.

    A word is marked as `<word>`. Its features are that whole, and its pieces of `min_ngram` to
    `max_ngram` characters, as in fastText (Bojanowski et al., 2017); so no word is unknown.
    """

    scoring_batch_size = 128

    def __init__(
        self,
        min_ngram: int = 3,
        max_ngram: int = 5,
        hash_bits: int = 17,
        lowercase: bool = True,
        label_first: bool = False,
        header: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.min_ngram, self.max_ngram, self.hash_bits = min_ngram, max_ngram, hash_bits
        self.lowercase, self.label_first, self.header = lowercase, label_first, header
        self._ngrams = Ngrams(min_ngram, max_ngram, hash_bits)
        self.num_keys = self._ngrams.num_keys

    def keys_of(self, word: str) -> list[int]:
        return self._ngrams.keys(word)

    def example(self) -> SparseRows:
        return SparseRows.from_lists([[[0, 1], [1]], [[1], []], [[0], []]])

    def read_unlabelled(self, path: Path) -> Iterator[tuple[Batch, list[str]]]:
        lines = self._lines(read_blocks(path, self.encoding), path)
        while part := list(islice(lines, 4096)):
            yield from self._unlabelled(self._encode(part), [""] * len(part))

    def state_dict(self) -> dict[str, Any]:
        names = "min_ngram", "max_ngram", "hash_bits", "lowercase"
        return super().state_dict() | {"options": {name: getattr(self, name) for name in names}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._restore_options(state_dict["options"])

    def _read_examples(self, path: Path | None) -> Sentences:
        if path is None:
            return self._encode([Line(n, *review) for n, review in enumerate(reviews(), 1)])
        lines = list(self._lines(read_blocks(path, self.encoding), path))
        form = "LABEL<TAB>TEXT" if self.label_first else "TEXT<TAB>LABEL"
        for line in lines:
            if not line.label:
                raise ConfigError(f"{path}:{line.number}: this row has no label; expected {form}")
        if self.header is None and self._may_be_header(lines):
            raise ConfigError(
                f"{path}:{lines[0].number}: no other row has the label {lines[0].label[:40]!r}. "
                f"Lines are read as {form}; set data.label_first=true for the other order, "
                "data.header=true to skip this line, or data.header=false to keep it."
            )
        return self._encode(lines)

    def _may_be_header(self, lines: list[Line]) -> bool:
        if not lines or label_value(lines[0].label) < WORDS:
            return False
        known = self.targets.spellings if hasattr(self, "targets") else []
        return lines[0].label not in chain(known, (line.label for line in lines[1:]))

    def _lines(self, blocks: Iterable[str], path: Path) -> Iterator[Line]:
        lines = lines_of(blocks)
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        for number, line in islice(filled, int(bool(self.header)), None):
            if len(line) > _LONGEST_SENTENCE:
                raise ConfigError(f"{path}:{number}: longer than {_LONGEST_SENTENCE:,} characters")
            if self.label_first:
                label, tab, text = line.partition("\t")
            else:
                text, tab, label = line.rstrip().rpartition("\t")
            yield Line(number, text, label.strip()) if tab else Line(number, line, "")

    def _encode(self, lines: list[Line]) -> Sentences:
        indices: dict[str, int] = {}
        words = []
        for line in lines:
            tokens = tokenize(line.text.lower() if self.lowercase else line.text, "word")
            found = [indices.setdefault(token, len(indices) + 1) for token in tokens]
            words.append(np.array(found or [0]))
        return Sentences(words, *pack_bags([[], *map(self.keys_of, indices)]), _labels(lines))

    def _inputs(self, examples: Sentences, rows: np.ndarray) -> Batch:
        lengths = np.array([len(examples.words[row]) for row in rows])
        mask = np.arange(lengths.max())[:, None] < lengths
        words = np.zeros(mask.shape, np.int64)
        words.T[mask.T] = np.concatenate([examples.words[row] for row in rows])
        keys, values, sizes = gather_rows(
            examples.starts, examples.keys, examples.values, words.ravel()
        )
        return Batch(keys, values, sizes.view(mask.shape), torch.from_numpy(mask))


def _labels(lines: list[Line]) -> Labels:
    by_spelling = {line.label: label_value(line.label) for line in lines if line.label}
    spellings = {value: spelling for spelling, value in reversed(by_spelling.items())}
    values, count = [by_spelling[line.label] for line in lines if line.label], len(lines)
    starts = np.cumsum([0, *(bool(line.label) for line in lines)])
    summary = LabelSummary(spellings, total_weight=count)
    return Labels(starts, np.array(values), np.ones(count), np.zeros(count), summary)
