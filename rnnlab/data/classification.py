"""Texts with one label each, from a table."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from rnnlab.data.base import Split
from rnnlab.data.batches import ExampleBatches
from rnnlab.data.generated import reviews
from rnnlab.data.label_column import MOST_LABELS, fit_labels, in_order, read_labels
from rnnlab.data.order import hold_out_share
from rnnlab.data.table import Column, Table
from rnnlab.data.table.columns import as_keys, listing, show
from rnnlab.data.tabular import TabularData
from rnnlab.data.text_columns import LABEL_NAMES, TEXT_NAMES, choose_columns
from rnnlab.data.vocabulary import Level, Vocabulary
from rnnlab.registry import ConfigError

log = logging.getLogger(__name__)

LONGEST_TEXT = 20_000  # tokens; a batch is padded to its longest text
_BATCH_SIZE, _STEPS_PER_EPOCH = 32, 32
_PREDICTED_AT_ONCE = 4096
# Punctuation, symbols, emoji, and the characters of scripts that are written without spaces.
_ALONE = r"!-/:-@\[-`{-~\xa1-\xbf\u2010-\u2bff\u3001-\u9fff\uff01-\uff0f\U0001f000-\U0001faff"
TOKEN_PATTERNS = {"word": rf"[^\s{_ALONE}]+(?:'[^\s{_ALONE}]+)*|\S", "char": r"(?s)."}


class TextBatch(NamedTuple):
    tokens: Int[Tensor, "time batch"]
    mask: Bool[Tensor, "time batch"]
    labels: Int[Tensor, " batch"]


class ClassificationData(TabularData):
    """A column of texts and a column of labels; without `train`, generated reviews."""

    vocabulary: Vocabulary
    labels: list[str]
    """Those of training, in the order of the model's outputs."""

    def __init__(
        self,
        text_column: str | int | None = None,
        label_column: str | int | None = None,
        level: Level = "word",
        lowercase: bool = True,
        max_vocabulary_size: int | None = 50_000,
        max_length: int | None = None,
        batch_size: int | None = None,
        val_fraction: float = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not 0 < val_fraction < 1:
            raise ConfigError(f"data.val_fraction: must lie between 0 and 1, got {val_fraction}")
        if max_length is not None and max_length < 1:
            raise ConfigError(f"data.max_length: must be at least 1, got {max_length}")
        self.text_column, self.label_column = text_column, label_column
        self.level, self.lowercase, self.max_length = level, lowercase, max_length
        self.max_vocabulary_size = max_vocabulary_size
        self.batch_size, self.val_fraction = batch_size, val_fraction
        self.unseen_labels: list[str] = []
        """Of the scored splits. Their indices follow those of `labels`."""
        self._counts: dict[Split, int] = {}

    def tokenize(self, text: str) -> list[str]:
        text = unicodedata.normalize("NFC", text.lower() if self.lowercase else text)
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        return re.findall(TOKEN_PATTERNS[self.level], text)[: self.max_length]

    def read(self, splits: Collection[Split]) -> None:
        holds_out = "val" not in self.files
        if "train" in splits or ("val" in splits and holds_out):
            self._read_training(splits, holds_out)
        for split in splits:
            if split != "train" and split in self.files:
                table = self._table(self.files[split])
                [text] = self._recall(table, "text_column", TEXT_NAMES).values()
                [label] = self._recall(table, "label_column", LABEL_NAMES).values()
                self._add(split, table, self._tokens(table, text), read_labels(table, label))

    def read_unlabelled(self, path: Path) -> Iterator[list[tuple[np.ndarray, TextBatch]]]:
        """Stretches of a file, each as batches of similar lengths with their places in it."""
        # Without a header, only its name tells a file like the training file from plain lines.
        is_alike = "train" in self.files and path.suffix == self.files["train"].suffix
        table = self._table(path, self._had_header or self._separator == "\t" or not is_alike)
        text = table.columns[0]
        if len(table.columns) > 1 or (text.name and not table.named(*TEXT_NAMES)):
            [text] = self._recall(table, "text_column", TEXT_NAMES).values()
        texts = self._tokens(table, text)
        for start in range(0, len(texts), _PREDICTED_AT_ONCE):
            part = texts[start : start + _PREDICTED_AT_ONCE]
            batches = self._batches(part, [0] * len(part))
            yield list(zip(batches.numbers(), batches, strict=True))

    def describe(self) -> str:
        counts = ", ".join(f"{count:,} {split}" for split, count in self._counts.items())
        [text], [label] = map(self._trained_keys, ("text_column", "label_column"))
        return (
            f"rows: {counts}; texts in column {text!r}, {len(self.vocabulary):,} tokens; "
            f"labels in column {label!r}: {listing(self.labels)}"
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "vocabulary": {"tokens": self.vocabulary.tokens, "level": self.level},
            "labels": self.labels,
            "lowercase": self.lowercase,
            "token_pattern": TOKEN_PATTERNS[self.level],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        level, lowercase = state_dict["vocabulary"]["level"], state_dict["lowercase"]
        self._restore_options({"level": level, "lowercase": lowercase})
        self.vocabulary, self.labels = Vocabulary(**state_dict["vocabulary"]), state_dict["labels"]

    def _table(self, path: Path | None, may_be_prose: bool = False) -> Table:
        if path is None:
            texts, labels = zip(*reviews(), strict=True)
            return Table.of("generated data", {"text": texts, "label": labels})
        given = as_keys(self.text_column) + as_keys(self.label_column)
        known = self.labels if self.is_fitted else []
        return self._read_table(path, [*TEXT_NAMES, *LABEL_NAMES, *given], known, may_be_prose)

    def _read_training(self, splits: Collection[Split], holds_out: bool) -> None:
        table = self._table(self.files.get("train"))
        text, label = choose_columns(table, self.text_column, self.label_column)
        texts, labels = self._tokens(table, text), read_labels(table, label)
        rows: dict[Split, Any] = {"train": np.arange(len(table))}
        if holds_out and len(table) > 1:
            rows["val"] = hold_out_share(len(table), self.val_fraction)
            rows["train"] = np.delete(rows["train"], rows["val"])
        if not self.is_fitted:
            if not any(texts):
                raise ConfigError(f"{table.source}: {text} is empty; set data.text_column")
            self.labels = fit_labels([labels[row] for row in rows["train"]], table, label)
            tokens = chain.from_iterable(texts[row] for row in rows["train"])
            self.vocabulary = Vocabulary.fit(tokens, self.level, self.max_vocabulary_size)
            self._remember(table, {"text_column": [text], "label_column": [label]})
        for split, chosen in rows.items():
            if split in splits:
                self._add(split, table, [texts[n] for n in chosen], [labels[n] for n in chosen])

    def _tokens(self, table: Table, column: Column) -> list[list[str]]:
        texts: list[list[str]] = []
        shared: dict[str, str] = {}
        for row, cell in enumerate(column.cells):
            tokens = self.tokenize(cell)
            if self.max_length is None and len(tokens) > LONGEST_TEXT:
                raise ConfigError(
                    f"{table.at(row)}: this text has more than {LONGEST_TEXT:,} tokens. Set "
                    "data.max_length to read only so many of each text."
                )
            # One copy of each word.
            texts.append(list(map(shared.setdefault, tokens, tokens, strict=True)))
        return texts

    def _add(self, split: Split, table: Table, texts: list[list[str]], labels: list[str]) -> None:
        unseen = in_order(set(labels) - set(self.labels))
        if len(unseen) == len(set(labels)):
            raise ConfigError(
                f"{table.source}: no label of the {split} rows ({listing(map(show, unseen))}) "
                f"occurs in training, which has {listing(map(show, self.labels))}. Spell them "
                "alike, or set data.label_column."
            )
        if unseen:
            shown = listing(map(show, unseen))
            log.warning("%s: labels unseen in training count as errors: %s", table.source, shown)
        self.unseen_labels = list(dict.fromkeys(self.unseen_labels + unseen))
        if len(self.unseen_labels) > MOST_LABELS:
            raise ConfigError(f"{table.source}: over {MOST_LABELS:,} labels unseen in training")
        indices = {label: index for index, label in enumerate(self.labels + self.unseen_labels)}
        seed = self.seed if split == "train" else None
        self.batches[split] = self._batches(texts, [indices[label] for label in labels], seed)
        self._counts[split] = len(texts)

    def _batches(
        self, texts: list[list[str]], labels: list[int], seed: int | None = None
    ) -> ExampleBatches[TextBatch]:
        # An empty text is one unknown token, so that every row has a step to be judged by.
        texts = [tokens or [""] for tokens in texts]
        lengths = np.array([len(tokens) for tokens in texts])
        tokens = self.vocabulary.encode(list(chain.from_iterable(texts)))[1:]
        make = partial(_batch, tokens, np.append(0, lengths.cumsum()), torch.tensor(labels))
        size = self.batch_size or _BATCH_SIZE
        if self.batch_size is None and seed is not None:  # a small file needs its steps too
            size = min(size, max(4, len(texts) // _STEPS_PER_EPOCH))
        return ExampleBatches(make, len(texts), size, seed, lengths)


def _batch(tokens: Tensor, starts: np.ndarray, labels: Tensor, rows: np.ndarray) -> TextBatch:
    firsts, ends = starts[rows], starts[rows + 1]
    places = firsts + np.arange((ends - firsts).max())[:, None]
    padded = np.where(mask := places < ends, tokens.numpy().take(places, mode="clip"), 0)
    return TextBatch(torch.from_numpy(padded), torch.from_numpy(mask), labels[rows])
