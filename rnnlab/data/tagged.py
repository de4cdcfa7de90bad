"""Sentences with a label on each token."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.base import Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.conll import LONGEST_LINE, ConllFile
from rnnlab.data.conll_columns import Column, Columns
from rnnlab.data.conll_labels import check_header, check_not_prose, is_heading, span_scheme
from rnnlab.data.distinct import number_distinct
from rnnlab.data.files import read_blocks
from rnnlab.data.generated import chunks
from rnnlab.data.in_memory import InMemoryData
from rnnlab.data.ngrams import Ngrams
from rnnlab.data.tagged_text import TaggedText
from rnnlab.data.token_inputs import INPUTS, TokenInputs, Tokens
from rnnlab.data.vocabulary import Vocabulary
from rnnlab.registry import ConfigError, suggest

log = logging.getLogger(__name__)

_FITTED = ("labels", "width", "scheme", "heading")
_SENTENCES_CHECKED = 8
_SENTENCES_HELD = 4096  # while predicting


class TaggedBatch(NamedTuple):
    tokens: Tokens
    labels: Tensor
    size: int
    """The number of tokens, known without asking the device."""


class TaggedData(InMemoryData[TaggedText]):
    """CoNLL columns or CoNLL-U; without `train`, generated sentences with their chunks.

    `inputs` are the model's arguments, from `words`, `ngrams` and `columns`. A lone input of any
    other name is the words.
    """

    token_inputs: TokenInputs
    labels: list[str]
    width: int
    scheme: str | None

    def __init__(
        self,
        word_column: Column | None = None,
        label_column: Column | None = None,
        feature_columns: list[Column] | Column | None = None,
        inputs: list[str] | str = "words",
        min_ngram: int = 2,
        max_ngram: int = 4,
        hash_bits: int = 16,
        max_vocabulary_size: int | None = None,
        comment: str | None = None,
        header: bool | None = None,
        encoding: str = "utf-8",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        features = [] if feature_columns is None else _as_list(feature_columns)
        self.columns = Columns(word_column, features, label_column)
        self.inputs = _as_list(inputs)
        for name in (name for name in self.inputs if name not in INPUTS):
            if len(self.inputs) > 1:
                raise ConfigError(f"model.inputs: no input {name!r}. {suggest(name, INPUTS)}")
            self.inputs = ["words"]
        self.ngrams = Ngrams(min_ngram, max_ngram, hash_bits)
        self.max_vocabulary_size = max_vocabulary_size
        self.comment, self.header, self.encoding = comment, header, encoding
        self.heading: list[str] = []
        """Of the training file."""
        self.unseen_labels: list[str] = []
        """Those of the scored files. Their indices follow those of `labels`."""

    @property
    def vocabulary(self) -> Vocabulary:
        return self.token_inputs.vocabulary

    def load(self, path: Path | None) -> TaggedText:
        file = ConllFile([chunks()], Path("generated")) if path is None else self._open(path)
        sentences = (sentence for sentence in file if sentence.tokens)
        if not (opening := list(islice(sentences, _SENTENCES_CHECKED))):
            raise ConfigError(f"{path}: the file has no tokens")
        positions = self.columns.labelled(file)
        self.columns.check_word(file, opening)
        if self.is_fitted:
            self.columns.check_label(file, opening, self.width, self.labels)
        else:
            self.heading = file.heading
        text = TaggedText.collect(chain(opening, sentences), positions, file.path, file.width)
        if text.spellings[-1] == ["_"]:
            raise ConfigError(f"{path}: column {positions[-1]} is blank; set data.label_column")
        check_header(file, text, positions[-1], self.labels if self.is_fitted else [], self.header)
        return text

    def groups(self, examples: TaggedText) -> np.ndarray:
        """A sentence that comes twice must not validate what it trained."""
        spans = zip(examples.starts, examples.starts + examples.lengths, strict=True)
        return number_distinct(examples.codes[start:end, 0].tobytes() for start, end in spans)[0]

    def fit(self, examples: TaggedText) -> None:
        features, most_words = len(self.columns.features), self.max_vocabulary_size
        self.token_inputs = TokenInputs.fit(examples, features, self.ngrams, most_words)
        self.labels, self.width = sorted(set(examples.column(-1))), examples.width
        self.scheme = span_scheme(examples)
        if features and "columns" not in self.inputs:
            log.warning("data.feature_columns go unread: the model has no input named `columns`")

    def batches_of(self, examples: TaggedText, split: Split) -> ExampleBatches[TaggedBatch]:
        self._note_unseen_labels(examples)
        if self.scheme and (scheme := span_scheme(examples)) not in (None, self.scheme):
            message = "%s: is in %s, and the model writes %s. That harms accuracy and loss, not f1."
            log.warning(message, examples.source, scheme, self.scheme)
        known = {label: index for index, label in enumerate(self.labels + self.unseen_labels)}
        labels = examples.indices(-1, known)
        encode = self.token_inputs.encoder(examples, self.inputs)

        def make(numbers: np.ndarray) -> TaggedBatch:
            codes, mask = examples.padded(numbers)
            targets = torch.from_numpy(labels[codes[..., -1]])
            return TaggedBatch(encode(numbers), targets, int(mask.sum()))

        lengths = examples.lengths
        return ExampleBatches(make, len(examples), lengths=lengths, **self._batching(split))

    def tag_file(self, path: Path, tag: Callable[[Tokens], Tensor]) -> Iterator[str]:
        """A file's lines in their order, with the labels whose indices `tag` gives."""
        file = self._open(path)
        if not file.width:
            raise ConfigError(f"{path}: the file has no tokens")
        *inputs, label = self.columns.unlabelled(file, self.width)
        sentences = iter(file)
        while part := list(islice(sentences, _SENTENCES_HELD)):
            filled = [sentence for sentence in part if sentence.tokens]
            if filled and part[0].first_line == 1:
                self.columns.check_word(file, filled[:_SENTENCES_CHECKED])
                if self.columns.word is None:
                    check_not_prose(file, filled, self.labels, self.width)
            found = iter(self._tag(TaggedText.collect(filled, inputs, path, file.width), tag))
            for sentence in part:
                yield from file.labelled(sentence, next(found) if sentence.tokens else [], label)

    def describe(self) -> str:
        labels = f"{len(self.labels):,} labels ({_some(self.labels)})"
        return f"sentences: {super().describe()}; vocabulary of {len(self.vocabulary):,}; {labels}"

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*_FITTED, "inputs")}
        return own | self.token_inputs.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for name, value in (asdict(self.ngrams) | {"inputs": self.inputs}).items():
            if value != state_dict[name]:
                raise ConfigError(f"data.{name}: this run was trained with {state_dict[name]!r}")
        if len(values := state_dict["values"]) != len(self.columns.features):
            raise ConfigError(f"data.feature_columns: this run was trained with {len(values)}")
        self.labels, self.width, self.scheme, self.heading = map(state_dict.__getitem__, _FITTED)
        vocabulary = Vocabulary(state_dict["words"], "word")
        self.token_inputs = TokenInputs(vocabulary, self.ngrams, values)

    def _open(self, path: Path) -> ConllFile:
        blocks = read_blocks(path, self.encoding, LONGEST_LINE)
        file = ConllFile(blocks, path, self.comment, bool(self.header))
        # A later file may lack the training file's header, and must lose no token.
        fits = self.heading and len(file.heading) == file.width > 0
        if fits and set(file.heading).isdisjoint(self.heading) and not is_heading(file.heading[-1]):
            file.keep_heading()
        return file

    def _tag(self, text: TaggedText, tag: Callable[[Tokens], Tensor]) -> list[list[str]]:
        encode = self.token_inputs.encoder(text, self.inputs)
        batches = ExampleBatches(encode, len(text), self.eval_batch_size, lengths=text.lengths)
        labels: list[list[str]] = [[]] * len(text)
        for numbers in batches.numbers():
            for number, indices in zip(numbers, tag(encode(numbers)).T.tolist(), strict=True):
                labels[number] = [self.labels[index] for index in indices[: text.lengths[number]]]
        return labels

    def _note_unseen_labels(self, text: TaggedText) -> None:
        counts = Counter(text.column(-1))
        unseen = sorted(counts.keys() - self.labels)
        if len(unseen) == len(counts):
            raise ConfigError(
                f"{text.source}: training had none of its labels ({_some(unseen)}); name their "
                "column with data.label_column"
            )
        if unseen:
            message = "%s: %d token(s) have labels unseen in training, which count as errors: %s"
            log.warning(message, text.source, sum(map(counts.__getitem__, unseen)), _some(unseen))
        self.unseen_labels = list(dict.fromkeys(self.unseen_labels + unseen))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _some(labels: list[str]) -> str:
    return ", ".join([label[:40] for label in labels[:4]] + ["..."] * (len(labels) > 4))
